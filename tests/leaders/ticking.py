"""A service whose singletons write down when they run: for uvicorn, for gunicorn, or by itself."""

import asyncio
import os
import signal
import time

from taskglass import FileLeader, PostgresLeader, Supervisor, TaskSpec, current

journal = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_APPEND)


def write(kind, detail="-", at=None):
    os.write(journal, f"{kind} {os.getpid()} {at or time.time()} {detail}\n".encode())


async def tick():
    write("tick", current().scheduled_at.timestamp())


async def coroutine():
    with current().protect():  # Losing the lead must stop it even so.
        while True:
            write("coroutine", current().attempt)
            await asyncio.sleep(0.05)


def thread():
    while (at := time.time()) and not current().stopping:
        write("thread", current().attempt, at)
        time.sleep(0.05)


async def everywhere():
    write("alive")


def on_event(event):
    if event.kind == "supervisor_started":
        write("started")
    elif event.kind == "leadership_changed":
        write(event.detail, event.error and event.error.type)


def make_leader():
    if "DSN" not in os.environ:
        return FileLeader(os.environ["LOCK"])
    options = {"lease": float(os.environ["LEASE"])} if "LEASE" in os.environ else {}
    return PostgresLeader(os.environ["DSN"], os.environ["LOCK"], **options)


sup = Supervisor(
    specs=[
        # With retries, a tick whose success could not be saved would rightly run again.
        TaskSpec.periodic(tick, every=0.25, singleton=True, max_retries=0),
        TaskSpec.worker(coroutine, singleton=True),
        TaskSpec.worker(thread, singleton=True),
        TaskSpec.periodic(everywhere, every=0.25),
    ],
    subscribers=on_event,
    leader=make_leader(),
    grace=0.2,
)


async def asgi(scope, receive, send):
    await receive()
    async with sup:
        await send({"type": "lifespan.startup.complete"})
        await receive()
    await send({"type": "lifespan.shutdown.complete"})


def wsgi(environ, start_response):
    start_response("204 No Content", [])
    return []


def post_worker_init(worker):
    sup.start_in_thread()


def worker_exit(server, worker):
    sup.shutdown_blocking()


def fork_a_sleeper(*_):
    if not os.fork():
        write("child")
        time.sleep(100)
        os._exit(0)


def fork_and_exit(*_):
    if not (child := os.fork()):
        raise SystemExit  # The whole exit, with its finalizers.
    write("child_exited", os.waitpid(child, 0)[1])


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, fork_a_sleeper)
    signal.signal(signal.SIGUSR2, fork_and_exit)
    sup.start_in_thread()
    while True:
        time.sleep(0.05)
