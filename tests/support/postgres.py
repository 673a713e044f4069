"""A private PostgreSQL cluster on loopback, and a proxy that can freeze its connections."""

import os
import selectors
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from support import eventually, free_port, program

PASSWORD = "hunter2-Zq7"


def _server_program(name):
    """Debian keeps the server's programs off the PATH."""
    found = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    return max(found, key=lambda path: float(path.parts[-3]), default=None) or program(name)


def dsn_at(port, password=PASSWORD):
    return f"postgresql://app:{password}@127.0.0.1:{port}/postgres"


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.dsn = dsn_at(self.port)
        self._server = None
        self.as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self.as_owner["user"] = "nobody"
        (folder / "password").write_text(PASSWORD)
        initdb = [_server_program("initdb"), "--no-sync", "--locale=C", "--encoding=UTF8"]
        initdb += ["--auth=scram-sha-256", "--username=app", "--pwfile=password", "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self.as_owner)

    def start(self):
        command = [_server_program("postgres"), "-D", "data", "-F", "-k", ""]
        command += ["-h", "127.0.0.1", "-p", str(self.port)]
        self._server = subprocess.Popen(command, **self.as_owner)
        eventually(self._answers, every=0.05)

    def _answers(self):
        assert self._server.poll() is None, "PostgreSQL has exited."
        with suppress(psycopg.OperationalError):
            return self.query("SELECT true")

    def stop(self, *, crash=False):
        self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._server.wait(30)

    def query(self, sql, *values):
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else None

    def lock_holders(self, name):
        """The server processes that hold the lock of PostgresLeader(dsn, name)."""
        rows = self.query(
            "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)"
            " WHERE locktype = 'advisory' AND application_name = %s",
            f"taskglass:{name}",
        )
        return [pid for (pid,) in rows]


@contextmanager
def running_cluster():
    # Not pytest's tmp_path, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="taskglass-postgres-") as folder:
        cluster = Cluster(Path(folder))
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop(crash=True)


@contextmanager
def pooler(cluster, **settings):
    """Runs pgbouncer in front of the cluster, and gives its DSN."""
    port = free_port()
    (cluster.folder / "users").write_text(f'"app" "{PASSWORD}"')
    (cluster.folder / "pooler.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\n"
        + "".join(f"{name} = {value}\n" for name, value in settings.items())
    )
    command = [program("pgbouncer"), "pooler.ini"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **cluster.as_owner) as process:
        try:
            assert any(b"process up" in line for line in process.stderr)
            yield dsn_at(port)
        finally:
            process.kill()


class Proxy:
    """Forwards to a loopback port. While frozen it passes on nothing, not even a close."""

    def __init__(self, target):
        self._target = ("127.0.0.1", target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.dsn = dsn_at(self._listener.getsockname()[1])
        self._flowing = threading.Event()
        self.freeze = self._flowing.clear
        self.thaw = self._flowing.set
        self._closed = False
        self._thread = threading.Thread(target=self._forward, daemon=True)

    def __enter__(self):
        self.thaw()
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._closed = True
        self.thaw()
        self._thread.join()

    def _forward(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._closed:
                for key, _ in selector.select(0.05)[:1]:  # One step may close the next's socket.
                    self._flowing.wait()
                    self._step(selector, key.fileobj, key.data)
            for key in list(selector.get_map().values()):
                key.fileobj.close()

    def _step(self, selector, source, peer):
        if source is self._listener:
            client = source.accept()[0]
            server = socket.create_connection(self._target)
            selector.register(client, selectors.EVENT_READ, server)
            selector.register(server, selectors.EVENT_READ, client)
            return
        with suppress(ConnectionError):
            if data := source.recv(65_536):
                peer.sendall(data)
                return
        for end in (source, peer):
            selector.unregister(end)
            end.close()
