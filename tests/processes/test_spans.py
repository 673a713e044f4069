"""The parent's span processors see a child's spans as they see a thread's."""

import pytest

from processes.scripts import result_of, write

pytestmark = pytest.mark.service

MAIN = """
    import json, os
    from opentelemetry import baggage, context, trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
    from taskglass import Supervisor, TaskSpec

    class Stamp(SpanProcessor):
        def on_start(self, span, parent_context=None):
            parent = getattr(trace.get_current_span(parent_context), "name", None)
            seen.append(["start", span.name, parent])
            span.set_attribute("tenant", baggage.get_baggage("tenant", parent_context))
            span.set_attribute("card", "hidden")

        def on_end(self, span):
            ids = trace.format_span_id(span.context.span_id)
            attributes = dict(span.attributes)
            assert attributes.pop("id", ids) == ids
            events = [event.name for event in span.events]
            status = span.status.status_code.name
            seen.append(["end", span.name, attributes, events, len(span.links), status])

    seen = []
    provider = TracerProvider()
    provider.add_span_processor(Stamp())
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("app")

    def work():
        context.attach(baggage.set_baggage("tenant", "acme"))
        with tracer.start_as_current_span("outer", attributes={"card": "4242"}) as outer:
            with tracer.start_as_current_span("inner") as inner:
                inner.set_attribute("id", trace.format_span_id(inner.get_span_context().span_id))
                inner.add_link(outer.get_span_context())
                inner.add_event("drawn")
                inner.update_name("renamed")
                inner.set_status(trace.StatusCode.ERROR, "no ink")

    def crash():
        context.attach(baggage.set_baggage("tenant", "acme"))
        with tracer.start_as_current_span("doomed"):
            os._exit(1)

    def spans_of(spec):
        sup.add(spec).wait(30)
        return [seen.pop(0) for _ in seen.copy()]

    if __name__ == "__main__":
        with Supervisor(log_failures=False) as sup:
            specs = [work, *(TaskSpec.once(fn, run_in="process") for fn in (work, crash))]
            print(json.dumps([spans_of(spec) for spec in specs]))
    """


def test_processors_see_each_start_and_end_also_of_a_child_that_dies(tmp_path):
    write(tmp_path, main=MAIN)
    on_thread, in_child, crashed = result_of(tmp_path, "main.py")
    stamped = {"tenant": "acme", "card": "hidden"}
    assert in_child == on_thread
    assert in_child == [
        ["start", "outer", None],
        ["start", "inner", "outer"],
        ["end", "renamed", stamped, ["drawn"], 1, "ERROR"],
        ["end", "outer", stamped, [], 0, "UNSET"],
    ]
    assert crashed == [["start", "doomed", None], ["end", "doomed", stamped, [], 0, "ERROR"]]
