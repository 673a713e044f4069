"""Finds the tokens that show what they are: JSON Web Tokens, and those with an issuer's prefix."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from taskglass._model.masking.values import CUT, Span, compiled

# Not inside a word, though an escaped newline or a percent-encoded character may come before.
_WORD_START: Final = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-Fa-f]{2}))"
_ALPHANUMERIC: Final = r"[A-Za-z\d]++"
_URL_SAFE: Final = r"[\w-]++"
_DOTTED: Final = r"[\w-]++(?:\.{1,2}+[\w-]++)*+"
_PATH: Final = r"[\w/-]++"


class _Kind(NamedTuple):
    clue: str  # A text without it has no such token.
    prefix: str  # It stays, to tell the reader which credential this was.
    body: str
    shortest: int


_KINDS: Final = (
    _Kind("eyJ", r"(?=eyJ)", _DOTTED, shortest=30),  # `{"` in base64 begins every JWT.
    _Kind("k_live_", r"[sr]k_live_", _ALPHANUMERIC, shortest=16),  # Stripe.
    _Kind("k_test_", r"[sr]k_test_", _ALPHANUMERIC, shortest=16),
    _Kind("whsec_", r"whsec_", r"[A-Za-z\d+/]++=*+", shortest=16),
    _Kind("gh", r"gh[opsru]_", _DOTTED, shortest=30),  # GitHub.
    _Kind("_pat_", r"(?:github|dckr)_pat_", _URL_SAFE, shortest=20),  # And Docker.
    _Kind("glpat-", r"glpat-", _DOTTED, shortest=20),  # GitLab.
    _Kind("xox", r"xox[abceprs]-", _URL_SAFE, shortest=20),  # Slack.
    _Kind("xapp-", r"xapp-", _URL_SAFE, shortest=30),
    _Kind("sk-", r"sk-", _URL_SAFE, shortest=32),  # OpenAI, Anthropic and others.
    _Kind("IA", r"A[KS]IA", r"[A-Z\d]++", shortest=16),  # AWS.
    _Kind("AIza", r"AIza", _URL_SAFE, shortest=30),  # Google.
    _Kind("ya29.", r"ya29\.", _DOTTED, shortest=20),
    _Kind("GOCSPX-", r"GOCSPX-", _URL_SAFE, shortest=20),
    _Kind("hf_", r"hf_", _ALPHANUMERIC, shortest=30),  # Hugging Face.
    _Kind("npm_", r"npm_", _ALPHANUMERIC, shortest=30),
    _Kind("pypi-", r"pypi-", _URL_SAFE, shortest=40),
    _Kind("SG.", r"SG\.", _DOTTED, shortest=60),  # SendGrid.
    _Kind("hvs.", r"hvs\.", _URL_SAFE, shortest=24),  # Vault.
    _Kind("hooks.slack", r"hooks\.slack\.com/(?:services|workflows|triggers)/", _PATH, shortest=20),
    _Kind("/webhooks/", r"discord(?:app)?\.com/api/webhooks/", _PATH, shortest=20),
    _Kind("telegram", r"api\.telegram\.org/(?:file/)?bot", r"[\w:-]++", shortest=20),
)


def known_tokens(text: str) -> Iterator[Span]:
    for kind in _KINDS:
        if kind.clue not in text:
            continue
        # A pattern that begins with its literal is found quickly, so the boundary is checked after.
        for token in compiled(f"(?a){kind.prefix}({kind.body})").finditer(text):
            is_whole = len(token[1]) >= kind.shortest and _is_random(token[1])
            is_cut = text.startswith((CUT, f".{CUT}", f"..{CUT}"), token.end())
            if (is_whole or is_cut) and compiled(_WORD_START).match(text, token.start()):
                yield token.span(1)


def _is_random(body: str) -> bool:
    """Tells it from a long name, such as sk-learn-compatible-estimator-checks-2."""
    return not body.islower() or compiled(r"\d[a-z]{1,6}\d").search(body) is not None
