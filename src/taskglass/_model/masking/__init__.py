"""Replaces the secrets in a text with `***`.

Each rule yields the spans to hide. To stay linear, a pattern begins at a literal or a boundary,
never gives back what it has read, and looks only a bounded way behind or ahead of a match.
"""

from taskglass._model.masking.masker import Masker, Patterns

__all__ = ["Masker", "Patterns"]
