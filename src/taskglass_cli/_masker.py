"""The one masker of the command's process."""

from __future__ import annotations

import json
from contextlib import suppress

from taskglass.exporting import Masker

masker = Masker()


def mask_output(text: str) -> str:
    """Mask what other code has rendered. JSON is masked value by value, and so stays valid."""
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            if (masked := masker.mask_data(data)) == data:
                return text
            body = text.rstrip()
            return json.dumps(masked, indent=4 if "\n" in body else None) + text[len(body) :]
    return masker.mask(text)
