"""`taskglass demo`: a small shop's background work, with all telemetry on."""

from __future__ import annotations

import signal
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from opentelemetry.sdk.trace import TracerProvider

from taskglass import ConfigError, JobQueue, Supervisor
from taskglass_cli._demo.second import discard_output, second_process
from taskglass_cli._demo.shop import RECEIPT, Shop
from taskglass_cli._demo.summary import SpanCounter, print_summary
from taskglass_cli._demo.trouble import NOTIFY, STAGED, enqueue_trouble, trouble_specs
from taskglass_cli._demo.upstream import Upstream
from taskglass_cli._exits import StartError
from taskglass_cli._logs import Logs
from taskglass_cli._otel_variables import exporter_names, warn_of_unknown_values
from taskglass_cli._service import serve
from taskglass_cli._telemetry import Options, add_exporters
from taskglass_cli._tracing import install_provider
from taskglass_status import DEFAULT_PORT

_GRACE = 3


def run_demo(seconds: float, options: Options, *, trouble: bool, dropped: list[str]) -> None:
    """Run the shop for `seconds` or until a signal, and print what the telemetry recorded.

    `dropped` tells of the OTEL_* values that were ignored before there was a log.
    """
    logs = Logs(options.log_format, options.log_level, _stop_quietly)
    logs.configure_structlog()
    logs.configure_standard_logging()
    warn_of_unknown_values(dropped)
    spans = SpanCounter()
    if isinstance(provider := install_provider("taskglass-demo"), TracerProvider):
        provider.add_span_processor(spans)

    with ExitStack() as stack:
        upstream = stack.enter_context(closing(Upstream()))
        folder = TemporaryDirectory(prefix="taskglass-demo-", ignore_cleanup_errors=True)
        queue_file = Path(stack.enter_context(folder), "jobs.db")
        queue = stack.enter_context(closing(JobQueue(queue_file)))
        shop = Shop(upstream, queue, seconds)
        if trouble:
            enqueue_trouble(queue)
        shop.supervisor = supervisor = Supervisor(
            name="demo",
            specs=shop.specs() + (trouble_specs() if trouble else []),
            queue=queue,
            consumes=[RECEIPT, NOTIFY] if trouble else [RECEIPT],
            grace=_GRACE,
        )
        try:
            server = add_exporters(supervisor, options, range(DEFAULT_PORT, DEFAULT_PORT + 20))
        except ConfigError as error:
            raise StartError(str(error)) from None
        if trouble:
            stack.enter_context(second_process(queue_file, options))
        serve(
            supervisor, lambda: _welcome(server.url, queue_file, seconds, trouble=trouble), seconds
        )
    print_summary(supervisor, spans)


def _stop_quietly() -> None:
    """For `taskglass demo | head`."""
    discard_output()
    signal.raise_signal(signal.SIGTERM)


def _welcome(url: str | None, queue_file: Path, seconds: float, *, trouble: bool) -> None:
    length = "until Ctrl-C" if seconds == float("inf") else f"for {seconds:g} s (Ctrl-C stops it)"
    senders = ", ".join(exporter_names())
    spans = f"sent by {senders}" if senders else "set OTEL_EXPORTER_OTLP_ENDPOINT to send them"
    lines = [
        "",
        f"A small shop runs {length}. Its payment server fails now and then.",
        f"  Status page  {url}/",
        f"  Metrics      {url}/metrics",
        f"  Spans        {spans}",
        f"  Stored jobs  taskglass queue list {queue_file}",
    ]
    if trouble:
        lines += ["Staged trouble:", *(f"  {task:<19}{what}" for task, what in STAGED.items())]
    with suppress(BrokenPipeError):  # The next log line finds out.
        click.echo("\n".join([*lines, "", ""]), nl=False)  # One write, so no log line cuts in.
