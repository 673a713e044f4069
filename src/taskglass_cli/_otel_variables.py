"""Reads the OTEL_* variables by OpenTelemetry's rule: an unknown value is logged and ignored."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import entry_points
from typing import Literal, NamedTuple, TypeAlias, get_args

import structlog

Signal: TypeAlias = Literal["traces", "metrics", "logs"]

_OWN_EXPORTERS = ("otlp", "otlp_proto_http", "otlp_proto_grpc", "console", "none")


class _Rule(NamedTuple):
    """The values that a variable may have."""

    wanted: str
    accepts: Callable[[str], bool]


def _one_of(*words: str) -> _Rule:
    return _Rule(f"one of {', '.join(words)}", lambda text: text in words)


def _whole_number(least: int) -> _Rule:
    def accepts(text: str) -> bool:
        return text.isdecimal() and len(text) <= 10 and int(text) >= least

    return _Rule(f"a whole number from {least}", accepts)


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def _rules() -> Iterator[tuple[str, _Rule]]:
    """For the variables that we read, and those for which the SDK raises instead of warning."""
    positive = _Rule("a number above 0", _is_positive)
    yield "OTEL_SDK_DISABLED", _one_of("true", "false")
    yield "OTEL_METRICS_EXEMPLAR_FILTER", _one_of("trace_based", "always_on", "always_off")
    yield "OTEL_METRIC_EXPORT_INTERVAL", positive
    yield "OTEL_METRIC_EXPORT_TIMEOUT", positive
    for signal in ("", "TRACES_", "METRICS_", "LOGS_"):
        yield f"OTEL_EXPORTER_OTLP_{signal}PROTOCOL", _one_of("http/protobuf", "grpc")
        yield f"OTEL_EXPORTER_OTLP_{signal}COMPRESSION", _one_of("gzip", "deflate", "none")
        yield f"OTEL_EXPORTER_OTLP_{signal}TIMEOUT", positive
    for processor in ("BSP", "BLRP"):
        yield f"OTEL_{processor}_SCHEDULE_DELAY", _whole_number(least=0)
        for setting in ("EXPORT_TIMEOUT", "MAX_QUEUE_SIZE", "MAX_EXPORT_BATCH_SIZE"):
            yield f"OTEL_{processor}_{setting}", _whole_number(least=1)
    for owner in ("", "SPAN_", "LOGRECORD_"):
        yield f"OTEL_{owner}ATTRIBUTE_COUNT_LIMIT", _whole_number(least=0)
        yield f"OTEL_{owner}ATTRIBUTE_VALUE_LENGTH_LIMIT", _whole_number(least=0)
    for counted in ("SPAN_EVENT", "SPAN_LINK", "EVENT_ATTRIBUTE", "LINK_ATTRIBUTE"):
        yield f"OTEL_{counted}_COUNT_LIMIT", _whole_number(least=0)


def drop_unknown_values() -> list[str]:
    """Take them out of the environment, and return a sentence about each.

    Call it before the SDK is imported, since even that raises for some of them.
    """
    dropped = []
    for variable, rule in _rules():
        given = os.environ.pop(variable, "").strip()
        if rule.accepts(given.lower()):
            os.environ[variable] = given.lower()
        elif given:
            dropped.append(_ignored(variable, given, rule.wanted))
    return dropped


def warn_of_unknown_values(dropped: Iterable[str]) -> None:
    """Log those that were `dropped`, any that the application has set since, and exporters."""
    details = [*dropped, *drop_unknown_values()]
    for signal in get_args(Signal):
        for name in _listed_exporters(signal):
            if not _is_known_exporter(signal, name):
                wanted = "otlp, console, none, or the name of an installed exporter"
                details.append(_ignored(f"OTEL_{signal.upper()}_EXPORTER", name, wanted))
    for detail in details:
        structlog.get_logger("taskglass").warning("otel_value_ignored", detail=detail)


def _ignored(variable: str, value: str, wanted: str) -> str:
    return f"{variable} has the value {value!r}, which is ignored. It must be {wanted}."


def exporter_names(signal: Signal = "traces") -> list[str]:
    """The exporters to use. An endpoint alone turns on spans; metrics and logs must be named."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    names = [name for name in _listed_exporters(signal) if _is_known_exporter(signal, name)]
    if not names and signal == "traces" and otlp_setting(signal, "ENDPOINT"):
        return ["otlp"]
    # The command serves /metrics in any case, and a second copy would clash with it.
    return [name for name in names if name not in ("none", "prometheus")]


def otlp_setting(signal: Signal, setting: str) -> str:
    """The signal's own value of a setting such as `ENDPOINT`, or else that of all signals."""
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}")
    return (specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}", "")).strip()


def _listed_exporters(signal: Signal) -> list[str]:
    listed = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "")
    names = dict.fromkeys(name.strip().lower() for name in listed.split(","))
    return [name for name in names if name]


def _is_known_exporter(signal: Signal, name: str) -> bool:
    if name in _OWN_EXPORTERS or (signal == "metrics" and name == "prometheus"):
        return True
    return bool(entry_points(group=f"opentelemetry_{signal}_exporter", name=name))
