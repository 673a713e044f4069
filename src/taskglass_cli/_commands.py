"""The subcommands and their options. Each imports what it needs late, so that --help is quick."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from taskglass import COMPILED
from taskglass.exporting import Masker
from taskglass_cli._exits import exiting_on_time, stop_at_once_on_signals
from taskglass_cli._history import history
from taskglass_cli._masked_stream import mask_standard_error
from taskglass_cli._operate import COMMANDS
from taskglass_cli._queue import queue
from taskglass_cli._secrets import masker
from taskglass_cli._status import status
from taskglass_cli._values import HistoryPath, duration, level_name, listed, ports, together
from taskglass_status import TOKEN_VARIABLE

_F = TypeVar("_F", bound=Callable[..., Any])


def _option(flag: str, **settings: Any) -> Callable[[_F], _F]:
    """An option that can also be given as a TASKGLASS_* variable."""
    variable = "TASKGLASS_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **settings)


def _service_options(log_format: str) -> Callable[[_F], _F]:
    return together(
        _option(
            "--port",
            callback=ports,
            metavar="PORT",
            help="For the status page, /metrics and /healthz: 9464 unless given, 0 for any, or a"
            " range such as 9464-9467 for the first free one.",
        ),
        _option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen."),
        _option(
            "--allowed-host",
            callback=listed,
            metavar="NAME",
            multiple=True,
            help="The name of a proxy in front of the status page. It can be repeated.",
        ),
        _option(
            "--history",
            type=HistoryPath(dir_okay=False, path_type=Path),
            help="Keep attempts and outcomes in this SQLite file.",
        ),
        _option(
            "--log-level",
            callback=level_name,
            metavar="LEVEL",
            default="info",
            help="The lowest that is logged: debug, info, warning, error or critical.",
        ),
        _option(
            "--log-format",
            type=click.Choice(["auto", "console", "json"], case_sensitive=False),
            default=log_format,
            help="auto is console on a terminal and JSON elsewhere.",
        ),
    )


def _mask_control_token() -> None:
    """In the application's own log lines too. A short one is refused, and would hide words."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if len(token) >= 16:
        masker.include(Masker(re.escape(token)))


class _MaskingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        mask_standard_error()
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            # If the stream's encoding is ASCII, click writes to the bytes beneath it.
            error.message = masker.mask(error.message)  # type: ignore[misc]
            raise


@click.group(
    cls=_MaskingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(
    package_name="taskglass",
    message=f"taskglass %(version)s ({'compiled' if COMPILED else 'not compiled'})",
)
def main() -> None:
    """Supervise background work, and see what it is doing."""


for _command in (status, history, queue, *COMMANDS):
    main.add_command(_command)


@main.command(short_help="Run task specs as a service, with all telemetry on.")
@click.argument("target", envvar="TASKGLASS_TARGET", metavar="MODULE:NAME")
@_service_options(log_format="auto")
@_option("--name", metavar="NAME", help="The supervisor's name in metrics, spans and logs.")
@_option(
    "--leader",
    metavar="PATH|DSN",
    help="A lock file, or a PostgreSQL database, that elects who runs singletons and keeps their"
    " schedules across restarts.",
)
@_option(
    "--metric-label",
    metavar="KEY[=NAME]",
    multiple=True,
    help="Put this task label on counters and histograms, as NAME if given. It can be repeated.",
)
@_option(
    "--grace",
    callback=duration,
    metavar="DURATION",
    help="How long tasks get to stop: 20s unless given.",
)
@_option(
    "--drain-timeout",
    callback=duration,
    metavar="DURATION",
    help="How long exporters get then: 5s.",
)
def run(target: str, ready: Any = None, **options: Any) -> None:
    """Run a spec, a list of specs, a JobQueue or a Supervisor as a service.

    Name it as app.jobs:specs or jobs.py:specs. It runs until SIGINT or SIGTERM comes, or with no
    queue, until every task has ended; a second signal skips the grace. The OTEL_* variables
    say where spans, metrics and logs go.

    Exit status: 0 clean; 1 a task failed, was force-aborted or was left undone; 2 could not start.
    """
    stop_at_once_on_signals()
    _mask_control_token()
    with exiting_on_time():
        from taskglass_cli._otel_variables import drop_unknown_values

        dropped = drop_unknown_values()

        from taskglass_cli._run import run_target
        from taskglass_cli._telemetry import Options

        settings = {key: options.pop(key) for key in ("name", "grace", "drain_timeout", "leader")}
        given = {key: value for key, value in settings.items() if value is not None}
        raise SystemExit(
            run_target(target, given, Options(**options), dropped=dropped, ready=ready)
        )


@main.command(short_help="Watch a small shop's background work.")
@click.option(
    "--seconds",
    callback=duration,
    metavar="DURATION",
    help="How long it runs: 20s unless given, 30s with --trouble.",
)
@click.option("--forever", is_flag=True, help="Run until Ctrl-C or SIGTERM.")
@click.option("--trouble", is_flag=True, help="Also stage failures, and a second process.")
@_service_options(log_format="console")
def demo(seconds: float | None, forever: bool, trouble: bool, **options: Any) -> None:
    """Run a small shop against a flaky local server, with logs, metrics, spans and a status page.

    --trouble adds a crash loop, a hung thread, process and coroutine, a silent worker, an overdue
    schedule, a blocked event loop, stored jobs that give up, and a second process in which one
    hangs. Spans are sent if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    if forever and seconds is not None:
        raise click.UsageError("Give --seconds or --forever, not both.")
    if seconds is not None and not seconds > 0:
        raise click.BadParameter("it must be above 0.", param_hint="--seconds")
    stop_at_once_on_signals()
    with exiting_on_time():
        from taskglass_cli._otel_variables import drop_unknown_values

        dropped = drop_unknown_values()

        from taskglass_cli._demo import run_demo
        from taskglass_cli._telemetry import Options

        if forever:
            seconds = float("inf")
        elif seconds is None:
            seconds = 30 if trouble else 20
        run_demo(seconds, Options(**options), trouble=trouble, dropped=dropped)


@main.command(short_help="Write the Grafana dashboards and Prometheus alert rules.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write to. It is made if need be.",
)
@click.option("--runbook-url", metavar="URL", help="Where you publish docs/runbooks.md.")
@click.option("--grafana-url", metavar="URL", help="Your Grafana, for the links in alerts.")
@click.option(
    "--service-label",
    "service_labels",
    metavar="LABEL",
    multiple=True,
    help="A further label that tells your services apart. It can be repeated.",
)
def dashboards(out: Path, **options: Any) -> None:
    """Write the Grafana dashboards, the alert rules, and a compose file that runs them."""
    from taskglass import ConfigError
    from taskglass_dashboards import write_to

    try:
        written = write_to(out, **options)
    except (ConfigError, OSError) as error:
        raise click.ClickException(f"Could not write to {out}: {error}") from None
    for path in written:
        click.echo(path)
