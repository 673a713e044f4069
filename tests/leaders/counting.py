"""A process with the singletons that TASKS names. Each run writes its name and its tick."""

import asyncio
import os
import time

from taskglass import FileLeader, PostgresLeader, Supervisor, TaskSpec, current

journal = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_APPEND)


def write(kind, detail="-"):
    os.write(journal, f"{kind} {os.getpid()} {time.time()} {detail}\n".encode())


async def count():
    write(current().name, current().scheduled_at.timestamp())
    while os.path.exists(os.environ["JOURNAL"] + ".hold"):
        await asyncio.sleep(0.01)


def on_event(event):
    if event.kind == "leadership_changed":
        write(event.detail)
    elif event.kind == "attempt_succeeded":
        write("succeeded")
    elif event.kind == "record_notice" and event.error:
        write("trouble", event.error.message)


def make_leader():
    if "DSN" in os.environ:
        return PostgresLeader(os.environ["DSN"], os.environ["LOCK"])
    return FileLeader(os.environ["LOCK"])


async def main():
    specs = [
        TaskSpec.cron(count, "* * * * * *", name=name, singleton=True)
        for name in os.environ["TASKS"].split()
    ]
    await Supervisor(specs=specs, leader=make_leader(), subscribers=on_event).run()


if __name__ == "__main__":
    asyncio.run(main())
