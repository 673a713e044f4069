"""Records many values in one series of a histogram, at less than the cost of `record`.

For each value, `record` makes a `Measurement`, which checks and copies the attributes. That is much
of its time. So we keep one for each series, and hand it to the SDK as `record` would. The
provider's views, readers and exemplar filter see no difference.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram
from opentelemetry.sdk.metrics import Histogram as SdkHistogram

Recorder: TypeAlias = Callable[[float, int, Context], None]
"""Takes the value, its time in nanoseconds, and its context. Only one thread may call it."""


def recorder_of(histogram: Histogram, attributes: dict[str, str]) -> Recorder:
    """The quick way for the SDK's own histograms, and `record` for a proxy or a wrapper."""

    def record(value: float, _time_ns: int, context: Context) -> None:
        histogram.record(value, attributes, context)

    if type(histogram).record is not SdkHistogram.record:
        return record
    try:
        from opentelemetry.sdk.metrics._internal.measurement import Measurement

        sdk: Any = histogram
        consume, is_enabled = sdk._measurement_consumer.consume_measurement, sdk._is_enabled
        measurement = Measurement(0.0, 0, sdk, Context(), attributes)
        fields = vars(measurement)  # It is frozen. The SDK reads it, and keeps no reference to it.
    except (ImportError, AttributeError, TypeError):  # An SDK that we do not know.
        return record
    if fields.keys() != {"value", "time_unix_nano", "instrument", "context", "attributes"}:
        return record

    def record_quickly(value: float, time_ns: int, context: Context) -> None:
        if 0 <= value < math.inf and is_enabled():
            fields["value"], fields["time_unix_nano"], fields["context"] = value, time_ns, context
            consume(measurement)
        else:
            record(value, time_ns, context)

    return record_quickly
