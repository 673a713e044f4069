"""Random inputs for the parsers. `make test` runs a few seeded ones, and `make fuzz` many."""

import json
import os
import time

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

# A NUL, a lone surrogate, digits that are not ASCII, and a letter that is two in lower case.
ODD_CHARACTERS = "\0\ud800\u0663\u00b2\u0130"


def examples(count):
    """How many inputs a check gets in `make test`. A long run takes larger batches."""
    return settings(
        max_examples=count * int(os.environ.get("FUZZ_BATCH", "1")),
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=[HealthCheck.too_slow],
    )


def joined(pieces, most=12):
    """Texts made of a parser's own words, with an odd character now and then."""
    return st.lists(st.sampled_from([*pieces, *ODD_CHARACTERS]), max_size=most).map("".join)


def assert_linear(parse, start, piece, end):
    """With 16 times the text, quadratic work would take 256 times as long."""

    def cost(length):
        text = start + piece * (length // len(piece)) + end
        began = time.thread_time()
        parse(text)
        return time.thread_time() - began

    # The masker remembers shorter texts. A garbage collection can spoil one measurement.
    assert any(cost(40_000) < 64 * cost(2_500) + 0.01 for _ in range(3)), (start, piece, end)


def strict_json(data):
    """As a browser needs it, with no NaN or Infinity."""
    return json.dumps(data, allow_nan=False)
