"""Says which names hold a secret."""

from __future__ import annotations

from functools import lru_cache
from typing import Final

from taskglass._model.masking.values import compiled

MAX_NAME: Final = 100
_SECRET_KEY: Final = (
    r"(?:api|access|account|app|auth|client|encryption|license|master|private|secret|shared"
    r"|signing|subscription)[ _.-]?key"
)
_NOT_SECRET_KEYS: Final = (
    "CACHE DUP DUPLICATE FOREIGN IDEMPOTENCY INVALID MISSING PARTITION PRIMARY PUBLIC ROUTING SORT"
    " UNIQUE"
)
_ENVIRONMENT_KEY: Final = r"(?-i:KEY(?<=[A-Z\d]_KEY){}S?)".format(
    "".join(f"(?<!{kind}_KEY)" for kind in _NOT_SECRET_KEYS.split())
)
# Most "tokens" are a count.
_TOKENS: Final = (
    r"(?:access|api|auth|bearer|refresh|secret)[_-]?tokens"
    r"|(?<![\w-])tokens(?=['\"]?[=:] ?[(\[]['\"])"
)
# The end of a name that holds a secret: DB_PASSWORD, accessToken, X-Api-Key, but not max_tokens.
SECRET_WORD: Final = (
    r"(?P<word>(?:pass(?:word|wd|phrase|code)|secret|credential|cookie)s?|token|authorization"
    rf"|{_SECRET_KEY}s?|{_ENVIRONMENT_KEY}|{_TOKENS}|(?<![a-z])(?:pass|pwd?|auth|jwt)|sessionid)"
    r"(?:[_-]?(?:\d{1,2}|base|confirm|confirmation|hash|string|value))?"
)
# Names that end as a secret's does: a pass over data, and a token of a text or of a cancellation.
_ORDINARY_NAME: Final = (
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:"
    r"(?:first|second|third|last|final|next|each|per|one|two|single|multi|forward|backward|render"
    r"|compiler|low|high|band|num|tests?|all|must|should)[_-]?pass"
    r"|(?:first|per|bos|eos|pad|unk|sep|cls|mask|stop|cancel|cancellation)[_-]?token)\Z"
)


def is_secret_key(key: object) -> bool:
    return isinstance(key, str) and _is_secret_name(key[-MAX_NAME:])


@lru_cache(512)
def _is_secret_name(name: str) -> bool:
    return bool(compiled(rf"(?i){SECRET_WORD}\Z").search(name)) and not is_ordinary_name(name)


def is_ordinary_name(name: str) -> bool:
    return compiled(_ORDINARY_NAME).search(name) is not None


def has_a_secret_word(text: str, lower: str) -> bool:
    return (
        "pass" in lower
        or "token" in lower
        or "secret" in lower
        or ("key" in lower and compiled(_SECRET_KEY).search(lower) is not None)
        or "_KEY" in text
        or "auth" in lower
        or "pw" in lower
        or "jwt" in lower
        or "sessionid" in lower
        or "cookie" in lower
        or "credential" in lower
    )
