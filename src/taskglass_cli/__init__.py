"""The `taskglass` command."""

from taskglass_cli._commands import main
from taskglass_cli._embedding import run_service

__all__ = ["main", "run_service"]
