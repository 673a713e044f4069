"""`taskglass run` with OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER."""

import json

import pytest
from opentelemetry.sdk import environment_variables

from support import eventually
from support.command import taskglass, write_jobs
from support.otlp import Receiver, dead_endpoint, rotel, sends_logs

pytestmark = pytest.mark.service

BOTH = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_LOGS_EXPORTER": "otlp"}
JOBS = """
    import logging
    SECRET = "hunter" + "2"

    async def charge():
        log.info("charging", password=SECRET, order={"token": SECRET}, odd="\\udcff", big=10**30)
        log.debug("below the level")
        logging.getLogger("shop").warning("calling %s", f"postgres://app:{SECRET}@db/shop")
        raise ConnectionError(f"refused: api_key={SECRET}")

    specs = [TaskSpec.once(charge)]
    """


def run_to_the_end(folder, endpoint, set_up="", **env):
    write_jobs(folder, JOBS + set_up)
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint
    with taskglass("run", "jobs:specs", cwd=folder, **env) as run:
        assert run.wait(60) == 1
        return run.out, run.err


def check_logs(receiver):
    lines = {line.body: line for line in receiver.logs}
    assert len(lines) == len(receiver.logs)
    assert {"serving", "service_failed"} <= lines.keys() and "below the level" not in lines
    own = lines["charging"]
    failure = lines["attempt_failed"]
    standard = lines["calling postgres://app:***@db/shop"]
    assert own.attributes.items() >= {"password": "***", "task": "charge"}.items()
    assert own.attributes["order"] == '{"token": "***"}'
    assert (standard.attributes["logger"], standard.raw.severity_number) == ("shop", 13)
    assert (failure.attributes["exception.type"], failure.raw.severity_number) == (
        "ConnectionError",
        17,
    )
    assert "in charge" in failure.attributes["exception.stacktrace"]
    (span,) = receiver.named("charge")
    assert {line.raw.span_id.hex() for line in (own, standard, failure)} == {span.span_id}
    assert not [line for line in receiver.logs if "hunter2" in str(line.raw)]


@sends_logs
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_real_collector_gets_metrics_and_masked_logs(tmp_path, protocol):
    with Receiver() as receiver, rotel(tmp_path, receiver.endpoint) as real:
        endpoint = real.grpc_endpoint if protocol == "grpc" else real.http_endpoint
        out, err = run_to_the_end(tmp_path, endpoint, OTEL_EXPORTER_OTLP_PROTOCOL=protocol, **BOTH)
        eventually(lambda: "service_failed" in [line.body for line in receiver.logs])
        eventually(lambda: receiver.points and receiver.spans)
    assert (out.count('"charging"'), out.count('"calling '), err) == (1, 1, "")
    check_logs(receiver)
    assert receiver.total("taskglass.attempts", task="charge", result="failed") == 1
    assert receiver.total("taskglass.health") == 0
    resource = receiver.points[0].resource
    assert resource["service.name"] == "jobs" and resource["service.instance.id"]
    assert resource == receiver.logs[0].resource == receiver.spans[0].resource


@sends_logs
def test_logs_are_sent_once_if_the_module_sets_up_logging(tmp_path):
    with Receiver() as receiver:
        set_up = "logging.basicConfig(level=logging.DEBUG)"  # So the sending itself is logged.
        run_to_the_end(tmp_path, receiver.endpoint, set_up, OTEL_LOGS_EXPORTER="otlp")
    assert not [line for line in receiver.logs if "/v1/logs" in line.body]
    receiver.logs = [line for line in receiver.logs if line.raw.severity_text != "debug"]
    check_logs(receiver)
    assert not receiver.points


def test_an_endpoint_alone_sends_only_spans(tmp_path):
    with Receiver() as receiver:
        run_to_the_end(tmp_path, receiver.endpoint, OTEL_METRICS_EXPORTER="prometheus")
    assert {request["PATH_INFO"] for request in receiver.requests} == {"/v1/traces"}


@sends_logs
def test_the_console_exporters_are_masked(tmp_path):
    out, _ = run_to_the_end(tmp_path, "", **dict.fromkeys(BOTH, "console"))
    assert '"name": "taskglass.attempts"' in out and '"body": "charging"' in out
    assert "hunter2" not in out


def ignored_variables(out):
    records = [json.loads(line) for line in out.splitlines()]
    warnings = [each for each in records if each["event"] == "otel_value_ignored"]
    assert all(each["level"] == "warning" for each in warnings)
    return sorted(each["detail"].split()[0] for each in warnings)


@sends_logs
def test_an_unknown_exporter_is_logged_and_ignored(tmp_path):
    env = {
        "OTEL_TRACES_EXPORTER": "oltp",
        "OTEL_METRICS_EXPORTER": "statsd,otlp",
        "OTEL_LOGS_EXPORTER": "oltp",
    }
    with Receiver() as receiver:
        out, _ = run_to_the_end(tmp_path, receiver.endpoint, **env)
    assert ignored_variables(out) == sorted(env)
    assert {request["PATH_INFO"] for request in receiver.requests} == {"/v1/traces", "/v1/metrics"}


@sends_logs
@pytest.mark.parametrize("value", ["nonsense", "-1", ""])
def test_with_every_number_and_choice_unknown_all_is_sent_as_by_default(tmp_path, value):
    checked = ("LIMIT", "SIZE", "DELAY", "TIMEOUT", "INTERVAL", "PROTOCOL", "COMPRESSION", "FILTER")
    ours = [
        name
        for name in vars(environment_variables)
        if name.startswith("OTEL_") and name.endswith((*checked, "SDK_DISABLED"))
        if "JAEGER" not in name and "ZIPKIN" not in name
    ]
    left_to_the_sdk = [
        "OTEL_TRACES_SAMPLER",
        "OTEL_TRACES_SAMPLER_ARG",
        "OTEL_PROPAGATORS",
        "OTEL_LOG_LEVEL",
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
    ]
    env = dict.fromkeys(ours + left_to_the_sdk, value)
    with Receiver() as receiver:
        out, _ = run_to_the_end(tmp_path, receiver.endpoint, **env, **BOTH)
    assert ignored_variables(out) == (sorted(ours) if value else [])
    check_logs(receiver)
    assert receiver.total("taskglass.attempts", task="charge", result="failed") == 1


@sends_logs
@pytest.mark.parametrize("compression", ["none", "GZIP"])
def test_a_choice_is_taken_in_any_case_and_grpc_takes_no_compression(tmp_path, compression):
    env = {"OTEL_EXPORTER_OTLP_PROTOCOL": "gRPC", "OTEL_EXPORTER_OTLP_COMPRESSION": compression}
    with Receiver() as receiver, rotel(tmp_path, receiver.endpoint) as real:
        out, _ = run_to_the_end(tmp_path, real.grpc_endpoint, **env, **BOTH)
        eventually(lambda: receiver.points and receiver.spans and receiver.logs)
    assert ignored_variables(out) == []


@sends_logs
@pytest.mark.parametrize("receiver", ["hung", "dead"])
def test_a_broken_receiver_does_not_hold_up_the_exit(tmp_path, receiver):
    write_jobs(tmp_path, "specs = [TaskSpec.periodic(lambda: log.info('ran'), every=0.05)]")
    with Receiver(hung=True) as hung, dead_endpoint() as dead:
        env = BOTH | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": hung.endpoint if receiver == "hung" else dead,
            "OTEL_EXPORTER_OTLP_TIMEOUT": 600,
            "OTEL_TRACES_EXPORTER": "none",
            "OTEL_BLRP_SCHEDULE_DELAY": 10,
            "OTEL_METRIC_EXPORT_INTERVAL": 50,
        }
        with taskglass("run", "jobs:specs", "--drain-timeout", 0.5, cwd=tmp_path, **env) as run:
            eventually(lambda: len(hung.requests) == 2 or '"opentelemetry.' in run.out)
            run.await_output('"ran"', times=run.out.count('"ran"') + 5)
            assert run.stop(15) == 0  # Under the 30 s that OpenTelemetry's own exit takes.
