"""Finds passwords in connection strings that have no scheme."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from taskglass._model.masking.values import CUT, Span, compiled

# app:secret@db:5432, but not an address, a package or a Windows path.
_DSN: Final = (
    r"(?<![^\s'\"=(])(?!(?:mailto|sips?|xmpp|acct|npm|jsr):|[A-Za-z]:\\)"
    r"[\w.-]++:([^\s'\"@/:]++)@(?!sha\d)[\w.-]++(?=:\d|/|\()"
)
# scott/tiger@db, but not a package at a version, nor a Kerberos principal.
_ORACLE_LOGIN: Final = (
    r"(?:(?<![^\s'\"=(])|(?<=:thin:)|(?<=:oci:))[A-Za-z][\w$#]*+/"
    rf"(\"[^\"\n]{{1,100}}+\"|[^\s'\"@/]++)(?:(?<={CUT})|@(?=[\w(]|//))"
    r"(?!sha\d|v\d|(?:v?\d++(?:\.\d++){0,2}+|[\da-f]{7,40}+|main|master|latest|HEAD)(?!\.?\w|:\d)"
    r"|\d(?:\.\d)?x\.|[A-Z]++(?:\.[A-Z]++)++(?![\w:/]))"
)
# Many paths have that shape too, as inbox/ann@example.com does. So one of these must be there.
_ORACLE_IN_TEXT: Final = (
    r"(?i)oracle|\b(?:(?:ora|tns|dp[iy]|sp2)-\d|(?:sqlplus|sqlldr|sqlcl|expdp|impdp|rman)\b)"
)
_ORACLE_DATABASE: Final = r"(?i)//|\(|[\w.-]{1,200}+:\d|orcl|xe\b|\w{0,30}?pdb"
_NAMED_AS_A_LOGIN: Final = (
    r"(?i)(?:dsn|userid|conn(?:ect(?:ion)?)?(?:[ _]?(?:str|string|to))?)[ =:('\"]{1,5}\Z"
)
_LONGEST_NAME: Final = 30


def logins_without_a_scheme(text: str) -> Iterator[Span]:
    for dsn in compiled(_DSN).finditer(text):
        yield dsn.span(1)
    logins = list(compiled(_ORACLE_LOGIN).finditer(text))
    mentions_oracle = bool(logins and compiled(_ORACLE_IN_TEXT).search(text))
    for login in logins:
        before = text[max(login.start() - _LONGEST_NAME, 0) : login.start()]
        if (
            mentions_oracle
            or compiled(_ORACLE_DATABASE).match(text, login.end())
            or compiled(_NAMED_AS_A_LOGIN).search(before)
        ):
            yield login.span(1)
