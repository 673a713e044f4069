"""A small HTTP server for exporters: a WSGI application on daemon threads, off the event loop."""

from __future__ import annotations

import errno
import os
import socket
import threading
import weakref
from collections.abc import Sequence
from socketserver import TCPServer, ThreadingMixIn
from time import sleep
from typing import Any, TypeAlias
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

from taskglass._model.declare.checks import wrong
from taskglass._util.forks import at_fork

__all__ = ["HttpServer", "Ports", "checked_host", "checked_ports"]

Ports: TypeAlias = int | range

MAX_CONNECTIONS = 64
_PORTS = range(2**16)
_CLIENT_TIMEOUT = 10.0
_STOP_POLL = 0.05
_ACCEPT_PAUSE = 0.05

_listening: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def checked_ports(port: object) -> Sequence[int]:
    """The ports to try, from a port, 0 for any free one, or a range. Raises `ConfigError`."""
    ports = range(port, port + 1) if isinstance(port, int) and not isinstance(port, bool) else port
    if not (isinstance(ports, range) and ports and ports[0] in _PORTS and ports[-1] in _PORTS):
        raise wrong("port", port, "0 to 65535, or a range such as range(9464, 9468)")
    return ports


def checked_host(host: object) -> str:
    """The address to listen on. An empty one would quietly mean all, so it raises `ConfigError`."""
    if not isinstance(host, str) or not host:
        raise wrong("host", host, 'an address, such as "127.0.0.1", or "0.0.0.0" for all')
    return host


class _Handler(WSGIRequestHandler):
    timeout = _CLIENT_TIMEOUT

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS
    allow_reuse_address = os.name == "posix"  # On Windows it would let two processes share a port.

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._connections: set[socket.socket] = set()
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # Skips HTTPServer's reverse DNS look-up, which can take seconds.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return super().get_request()
        except ConnectionError:  # That client is gone, and the next need not wait.
            raise
        except OSError:
            # With no descriptor or buffer the client stays queued, so an instant retry would spin.
            sleep(_ACCEPT_PAUSE)
            raise

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= MAX_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        # Every connection ends here: served, refused, or left without a thread.
        self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # A client stalled or hung up, or no thread started. wsgiref reports the app's errors.


class HttpServer:
    """Serves `app` on the first free one of `port` until `close`.

    It takes 64 connections at a time, and hangs up on the rest and on a client silent for 10 s.
    """

    def __init__(self, app: WSGIApplication, host: str, port: Ports) -> None:
        self._server = _bind(checked_host(host), checked_ports(port))
        self._server.set_app(app)
        _listening.add(self._server.socket)
        self.port: int = self._server.server_port
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        try:
            threading.Thread(
                target=self._server.serve_forever,
                args=(_STOP_POLL,),
                name="taskglass-http",
                daemon=True,
            ).start()
        except RuntimeError:  # No thread can be started, and nobody could call `close`.
            self._server.server_close()
            raise

    def close(self) -> None:
        """Stop serving and free the port."""
        self._server.shutdown()
        self._server.server_close()


def _bind(host: str, ports: Sequence[int]) -> _Server:
    for port in ports:
        try:
            return _Server(host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                error.add_note(f"Could not listen on host {host!r}, port {port}.")
                raise
    taken = f"Port {ports[0]} is" if len(ports) == 1 else f"Ports {ports[0]} to {ports[-1]} are"
    raise OSError(
        errno.EADDRINUSE,
        f"{taken} in use on {host}. Choose another port, or 0 for any. Several workers need a"
        " port each: port=range(9464, 9472) in code, or --port 9464-9471.",
    )


def _close_in_child() -> None:
    """A forked child has no serving thread, and would keep the port bound past its parent."""
    for listener in list(_listening):
        listener.close()


at_fork(after_in_child=_close_in_child)
