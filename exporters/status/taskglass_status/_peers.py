"""The processes on the other ports of the server's own range.

Nothing is asked while nobody looks. Each process has the others look at it as it starts and as it
stops, so one that vanishes in between is known to have died.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple

from taskglass_status._summaries import is_summary
from taskglass_status._view import Presence, Sighting

MAX_PORTS = 256  # The first of the range, which are taken first.
_FRESH = 1.0  # Seconds for which viewers share an answer.
_WAIT = 0.5  # For an answer, from when it was asked for. One that comes later is still kept.
_TIMEOUT = 5.0
_SILENT_AFTER = 3.0  # From the first question that it has not answered.
_TOO_OLD = 10.0  # For a summary to count while a newer one is on its way.
_DEAD_LISTED = 600.0
_MAX_SUMMARY_BYTES = 64_000
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class PeerAnswer(NamedTuple):
    """An HTTP response."""

    status: int
    body: bytes

    def data(self) -> Any:
        """Its JSON, or `None` if it has none."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None


@dataclass(slots=True)
class _Port:
    summary: Mapping[str, Any] | None = None
    heard_at: float = 0.0
    known_as_of: float = -_FRESH  # When the question was asked whose answer this is.
    asking: threading.Thread | None = None
    asked_at: float = -_FRESH
    unanswered_since: float | None = None

    def presence(self, now: float) -> Presence:
        if self.unanswered_since is not None and now - self.unanswered_since >= _SILENT_AFTER:
            return "silent"
        return "live" if now - self.heard_at < _TOO_OLD else "awaited"


class _Death(NamedTuple):
    port: int
    summary: Mapping[str, Any]
    heard_at: float
    noticed_at: float


class Peers:
    """Asks each port on a thread of its own, so that a frozen process holds up no other."""

    def __init__(self, supervisor: str, host: str, ports: Iterable[int]) -> None:
        self._supervisor = supervisor
        self._host = _LOOPBACK.get(host, host)
        self._lock = threading.Lock()
        self._ports = {port: _Port() for port in ports}
        self._deaths: dict[str, _Death] = {}

    @property
    def possible(self) -> bool:
        """Whether there is any other port."""
        return bool(self._ports)

    def announce(self, own_port: int, *, wait: bool) -> None:
        """Have every other process look at this one, and take note of them."""
        threads = [self._begin_asking(port, f"?from={own_port}") for port in self._ports]
        if wait:
            deadline = time.monotonic() + _WAIT
            for thread in filter(None, threads):
                thread.join(deadline - time.monotonic())

    def look_at(self, port: int) -> None:
        """Ask a port now, if it is in the range. Only its answer is believed, not who sent us."""
        if port in self._ports:
            self._ask(port, "")

    def sightings(self) -> list[Sighting]:
        """Each process, as fresh as can be had in half a second; and then those that died."""
        self._survey()
        now = time.monotonic()
        found = []
        with self._lock:
            for port, state in self._ports.items():
                if state.summary is not None:
                    presence = state.presence(now)
                    found.append(
                        Sighting(
                            summary=state.summary,
                            label=str(port),
                            age=now - state.heard_at,
                            presence=presence,
                            reachable=presence != "silent",
                        )
                    )
            found += [
                Sighting(death.summary, str(death.port), now - death.heard_at, presence="dead")
                for death in self._deaths.values()
                if now - death.noticed_at < _DEAD_LISTED
            ]
        return found

    def port_of(self, process: str) -> int | None:
        """Where that process was last heard."""
        with self._lock:
            for port, state in self._ports.items():
                if state.summary is not None and state.summary["process"] == process:
                    return port
        return None

    def answers_now(self, port: int, process: str) -> bool:
        """Whether that very process still has the port."""
        return self._ask(port, "") and self.port_of(process) == port

    def request(
        self, port: int, path: str, *, most_bytes: int, authorization: str | None = None
    ) -> PeerAnswer:
        """A GET, or with an `authorization`, a POST. It uses no proxy, and follows no redirect."""
        with closing(HTTPConnection(self._host, port, timeout=_TIMEOUT)) as connection:
            if authorization is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, headers={"Authorization": authorization})
            with connection.getresponse() as response:
                return PeerAnswer(response.status, response.read(most_bytes))

    def _survey(self) -> None:
        with self._lock:
            for port, state in self._ports.items():
                under_way = state.asking is not None and state.asking.is_alive()
                if not under_way and time.monotonic() - state.asked_at >= _FRESH:
                    state.asked_at = time.monotonic()
                    state.unanswered_since = state.unanswered_since or state.asked_at
                    state.asking = self._begin_asking(port, "")
            awaited = [(state.asking, state.asked_at + _WAIT) for state in self._ports.values()]
        for thread, deadline in awaited:
            if thread is not None:
                thread.join(deadline - time.monotonic())

    def _begin_asking(self, port: int, query: str) -> threading.Thread | None:
        thread = threading.Thread(
            target=self._ask, args=(port, query), name="taskglass-peer", daemon=True
        )
        with suppress(RuntimeError):  # With no thread to be had, that process will read as silent.
            thread.start()
            return thread
        return None

    def _ask(self, port: int, query: str) -> bool:
        """Returns whether it was learned who has the port."""
        asked_at = time.monotonic()
        try:
            answer = self.request(port, f"/summary.json{query}", most_bytes=_MAX_SUMMARY_BYTES)
        except ConnectionRefusedError:
            self._note(port, None, asked_at)
            return True
        except (OSError, HTTPException):
            return False
        if answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return False
        data = answer.data()
        ours = is_summary(data) and data["supervisor"] == self._supervisor
        self._note(port, data if ours else None, asked_at, left=answer.status == HTTPStatus.GONE)
        return True

    def _note(
        self, port: int, summary: Mapping[str, Any] | None, asked_at: float, *, left: bool = False
    ) -> None:
        now = time.monotonic()
        with self._lock:
            state = self._ports[port]
            if asked_at < state.known_as_of:  # A later question has been answered first.
                return
            last = state.summary
            if last is not None and not left:
                self._deaths[last["process"]] = _Death(port, last, state.heard_at, now)
            if summary is not None:
                self._deaths.pop(summary["process"], None)
            if len(self._deaths) > MAX_PORTS:
                del self._deaths[next(iter(self._deaths))]
            state.summary = summary
            state.heard_at = now
            state.known_as_of = asked_at
            state.unanswered_since = None
