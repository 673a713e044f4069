"""Records many values in one series of a histogram, at less than the cost of `record`.

For each value, `record` checks, copies and hashes the attributes, to find the series. That is most
of its time. So we find the series once, by the SDK's private names, and hand values to its own
aggregations. Any SDK release whose source was not read for this gets `record`.
"""

from __future__ import annotations

import math
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram
from opentelemetry.sdk.metrics import Histogram as SdkHistogram
from opentelemetry.sdk.version import __version__

# Another release could keep the names and still replace its aggregations, and ours would then be
# fed unseen. Add a release only after reading its `_ViewInstrumentMatch`.
IS_KNOWN_SDK = __version__.startswith("1.46.")


class Recorder:
    """One series. Only one thread may use it."""

    def __init__(self, histogram: Histogram, attributes: dict[str, str]) -> None:
        self._histogram: Any = histogram
        self._attributes = attributes
        is_the_sdks_own = type(histogram).record is SdkHistogram.record  # Not a proxy or wrapper.
        self.may_be_quick = IS_KNOWN_SDK and is_the_sdks_own
        self._consumer: Any = None
        self._readers: object = None  # The SDK replaces this when a reader comes or goes.
        self._aggregations: list[Any] = []  # One for each reader and view.

    def record(self, value: float, time_ns: int, context: Context) -> None:
        """Record a value, with the context from which an exemplar is taken."""
        known = self._aggregations and self._consumer._reader_storages is self._readers
        if not (known and 0 <= value < math.inf and self._histogram._is_enabled()):
            self._histogram.record(value, self._attributes, context)
            if self.may_be_quick and not known:
                self._find_aggregations()
            return
        fields = self._fields
        fields["value"], fields["time_unix_nano"], fields["context"] = value, time_ns, context
        is_exemplar = self._should_sample(value, time_ns, self._attributes, context)
        for aggregation in self._aggregations:
            aggregation.aggregate(self._measurement, is_exemplar)

    def _find_aggregations(self) -> None:
        """Call this after a `record`, which has made them."""
        try:
            from opentelemetry.sdk.metrics._internal._view_instrument_match import _hash_attributes
            from opentelemetry.sdk.metrics._internal.measurement import Measurement

            histogram, key = self._histogram, _hash_attributes(self._attributes)
            self._consumer = consumer = histogram._measurement_consumer
            self._readers = readers = consumer._reader_storages
            self._should_sample = consumer._sdk_config.exemplar_filter.should_sample
            # It is frozen, but the SDK keeps no reference to it, so one serves every value.
            self._measurement = Measurement(0.0, 0, histogram, Context(), self._attributes)
            self._fields = vars(self._measurement)
            streams = [
                stream
                for reader in readers.values()
                for stream in reader._instrument_view_instrument_matches[histogram]
            ]
            self._aggregations = [stream._attributes_aggregation[key] for stream in streams]
            self.may_be_quick = (
                bool(streams)
                and histogram._is_enabled()
                # Under delta temporality, each collection discards the aggregations.
                and not any(stream._reset_on_collect for stream in streams)
            )
        except (ImportError, AttributeError, TypeError, KeyError):
            self.may_be_quick = False  # As with a view that drops attributes.
        if not self.may_be_quick:
            self._aggregations = []
