"""Reads the addresses of status pages: URLs, hosts with ports, bare ports, and ranges of ports."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import click

from taskglass_cli._values import PORT_RANGE
from taskglass_status import DEFAULT_PORT

MAX_ADDRESSES = 256

_PAGES = ("/status.json", "/metrics", "/healthz", "/readyz")
_BARE_PORTS = re.compile(r":?\d+((-|\.\.)\d+)?")
_RANGE = re.compile(f"(.*):{PORT_RANGE}")


class Address(NamedTuple):
    """Where one process may have its status page."""

    url: str
    """With no login and no slash at its end."""
    login: str | None
    """The `Authorization` for a proxy in front of it."""
    in_range: bool
    """A range may be wider than the workers that there are, so nobody need listen."""
    label: str | None = None
    """What to call a process that is reached through another."""

    @property
    def short(self) -> str:
        """As a user would type it."""
        if self.label is not None:
            return self.label
        port = self.url.removeprefix("http://127.0.0.1:")
        return port if port.isdecimal() else self.url.removeprefix("http://")

    def relay_to(self, process: str, label: str) -> Address:
        """The address of another process of its service, through this one."""
        return Address(
            url=f"{self.url}/processes/{quote(process, safe='')}",
            login=self.login,
            in_range=False,
            label=label if self.short.isdecimal() else f"{label} via {self.short}",
        )


def addresses_in(texts: Iterable[str]) -> list[Address]:
    """Each address once. With none, the default port of this machine."""
    found: dict[str, Address] = {}
    for text in texts or [str(DEFAULT_PORT)]:
        for each in [text] if "@" in text else text.split(","):  # A password may hold a comma.
            for address in _expand(each.strip()):
                found.setdefault(address.url, address)
                if len(found) > MAX_ADDRESSES:
                    raise _wrong(f"give at most {MAX_ADDRESSES} addresses.")
    return list(found.values())


def _expand(text: str) -> Iterator[Address]:
    text = f"127.0.0.1:{text.lstrip(':')}" if _BARE_PORTS.fullmatch(text) else text
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        hosts = [parts.netloc.rpartition("@")[2]]
        if span := _RANGE.fullmatch(hosts[0]):
            hosts = [f"{span[1]}:{port}" for port in range(int(span[2]), int(span[3]) + 1)]
        ends = [urlsplit(f"//{host}") for host in hosts[:1] + hosts[-1:]]
        valid = ends and all(each.hostname and each.port != 0 for each in ends)
    except ValueError:
        valid = False
    if not valid or parts.scheme not in ("http", "https"):
        raise _wrong(
            f"give an address such as http://127.0.0.1:{DEFAULT_PORT}, or a range of ports such as"
            f" {DEFAULT_PORT}-{DEFAULT_PORT + 3}."
        )
    path = parts.path.rstrip("/")
    path = path.rpartition("/")[0] if path.endswith(_PAGES) else path
    login = None
    if parts.username is not None:
        secret = unquote(f"{parts.username}:{parts.password or ''}")
        login = f"Basic {b64encode(secret.encode(errors='replace')).decode()}"
    return (Address(f"{parts.scheme}://{host}{path}", login, bool(span)) for host in hosts)


def _wrong(advice: str) -> click.BadParameter:
    return click.BadParameter(advice, param_hint="ADDRESS")
