"""`StatusServer`: the subscriber that users configure."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from wsgiref.types import WSGIApplication

from taskglass import ConfigError, DropKey, Event, Subscriber, Supervisor
from taskglass.exporting import RecentActivity, wrong
from taskglass.serving import HttpServer, Ports, checked_host, checked_ports
from taskglass_status._activity import KINDS
from taskglass_status._asgi import AsgiApp
from taskglass_status._guard import Guard
from taskglass_status._hosts import guarded, host_name
from taskglass_status._service import Service
from taskglass_status._site import Site

DEFAULT_PORT = 9464
"""The port that `StatusServer` takes, and `taskglass status` asks, unless given another."""


class StatusServer(Subscriber):
    """Serves the page at `/`, its JSON, `/healthz`, `/readyz` and `/metrics`, off the event loop.

    Args:
        port: A port, 0 for any, or a range for the first free one. The page also shows the
            processes on the other ports of a range. With `None` it opens no port: mount `wsgi_app`
            or `asgi_app` instead.
        host: The address to listen on. In a container use "0.0.0.0"; reading needs no login.
        allowed_hosts: The `Host` names to accept besides loopback, such as a proxy's.
        control_token: Whoever has it can steer tasks. By default `TASKGLASS_CONTROL_TOKEN`; with
            neither, control is off.
        capacity: The most events that wait for it. Past it they are dropped and counted.
    """

    name = "status"
    kinds = KINDS
    routine_finishes = False

    def __init__(
        self,
        port: Ports | None = DEFAULT_PORT,
        host: str = "127.0.0.1",
        *,
        allowed_hosts: str | Iterable[str] = (),
        control_token: str | None = None,
        capacity: int = Subscriber.capacity,
    ) -> None:
        if port is not None:
            checked_ports(port)
        checked_host(host)
        self.capacity = capacity
        self._address = None if port is None else (host, port)
        self._allowed_hosts = _checked_hosts(allowed_hosts)
        self._site = Site(Guard(control_token, self._allowed_hosts))
        self._server: HttpServer | None = None
        self._open = False
        self.port: int | None = None
        """The port that it took, once started."""
        self.url: str | None = None
        """The page's address, with no slash at the end, once started."""
        self.wsgi_app: WSGIApplication = self._site
        """The same pages, to mount in a WSGI application under any prefix."""
        self.asgi_app = AsgiApp(self._site)
        """The same pages, to mount in an ASGI application under any prefix."""

    @property
    def listens(self) -> bool:
        """Whether it opens a port of its own."""
        return self._address is not None

    def start(self, supervisor: Supervisor) -> None:
        """Take the port. Charts and failures start empty."""
        last = self._site.service
        if self._open and last and last.supervisor is not supervisor:
            raise ConfigError(
                f"This StatusServer shows supervisor {last.supervisor.name} already."
                " Give each supervisor its own."
            )
        self._site.guard.hide_token(supervisor.masker)
        service = Service(supervisor, control=self._site.guard.has_token)
        self._site.service = service
        if self._address is not None:
            host, port = self._address
            self._server = HttpServer(guarded(self._site, host, self._allowed_hosts), host, port)
            self.port = self._server.port
            self.url = self._server.url
            service.join(host, self._server.port, checked_ports(port))
        self._open = True

    def on_batch(self, events: Sequence[Event]) -> None:
        """Feed the charts and the list of failures."""
        if service := self._site.service:
            service.activity.record(events)

    def on_dropped(self, tallies: Mapping[DropKey, int]) -> None:
        """Count the attempts that the queue dropped."""
        if service := self._site.service:
            service.activity.record_dropped(tallies, time.time())

    def recent_activity(self) -> RecentActivity | None:
        """The attempts and failures that it has collected, for this process's summary."""
        return self._site.service.recent_activity() if self._site.service else None

    def close(self) -> None:
        """Free the port. A mounted page goes on answering, with `down`."""
        self._open = False
        if self._server is not None and self._site.service is not None:
            self._site.service.leave()
            self._server.close()


def _checked_hosts(hosts: object) -> frozenset[str]:
    listed = list(hosts) if isinstance(hosts, Iterable) and not isinstance(hosts, str) else [hosts]
    for host in listed:
        if not isinstance(host, str) or not host_name(host) or {"/", "*"} & set(host):
            raise wrong("allowed_hosts", host, 'host names, such as "ops.example.com"')
    return frozenset(host_name(str(host)) for host in listed)
