"""`taskglass run` inside another program's command, such as Django's `manage.py`."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click

from taskglass import ConfigError, Supervisor
from taskglass_cli._commands import run
from taskglass_cli._exits import StartError
from taskglass_cli._masked_stream import mask_standard_error

_SUPERVISOR_KEYWORDS = ("name", "grace", "drain_timeout")
_LEFT_OUT = ("target", "leader")


def run_service(
    build: Callable[..., Supervisor], args: Sequence[str], *, service: str, command: str
) -> NoReturn:
    """Do what `taskglass run` does with a supervisor, and exit.

    Args:
        build: Returns the supervisor. It gets `name`, `grace` and `drain_timeout`, if given.
        args: The options of `taskglass run`, as typed.
        service: The default for OTEL_SERVICE_NAME.
        command: What the user typed before the options, for messages.
    """

    def start(**options: Any) -> None:
        settings = {keyword: options.pop(keyword) for keyword in _SUPERVISOR_KEYWORDS}
        given = {keyword: value for keyword, value in settings.items() if value is not None}
        try:
            supervisor = build(**given)
        except ConfigError as error:
            raise StartError(str(error)) from None
        except Exception as error:
            traceback.print_exc()
            raise StartError(f"The start raised {type(error).__name__}; see above.") from None
        click.get_current_context().invoke(run, target=service, ready=supervisor, **options)

    mask_standard_error()
    options = [each for each in run.params if each.name not in _LEFT_OUT]
    click.Command(command, params=options, callback=start).main(args, prog_name=command)
