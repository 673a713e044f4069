"""The second process of `demo --trouble`, which shares only the queue with the first."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from taskglass import JobQueue, Supervisor
from taskglass_cli._demo.shop import RECEIPT
from taskglass_cli._demo.trouble import REBUILD
from taskglass_cli._logs import Logs
from taskglass_cli._telemetry import Options, add_exporters
from taskglass_cli._tracing import install_provider

_EXIT_WAIT = 2


@contextmanager
def second_process(queue_file: Path, options: Options) -> Iterator[None]:
    """It ends when its input does, and so also if this process is killed."""
    settings = {
        "queue_file": str(queue_file),
        "history": options.history and str(options.history),
        "log_level": options.log_level,
        "log_format": options.log_format,
    }
    program = f"from {__name__} import main; main()"
    command = [sys.executable, "-c", program, json.dumps(settings)]
    # In a session of its own, so that Ctrl-C reaches only the first process.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_EXIT_WAIT)
            process.kill()


def main() -> None:
    """Run receipts and the job that hangs, until the first process has gone."""
    settings = json.loads(sys.argv[1])
    queue = JobQueue(settings.pop("queue_file"))
    queue.register(RECEIPT)
    queue.register(REBUILD)
    options = Options(port=0, host="127.0.0.1", **settings)
    logs = Logs(options.log_format, options.log_level, discard_output)
    logs.configure_structlog()
    logs.configure_standard_logging()
    install_provider("taskglass-demo")
    supervisor = Supervisor(name="demo", queue=queue, grace=0)
    add_exporters(supervisor, options)
    with supervisor:
        sys.stdin.read()
        supervisor.request_shutdown()


def discard_output() -> None:
    """For when nobody reads it any more."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
