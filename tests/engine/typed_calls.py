"""Checked by mypy, never run. Under --strict an ignore that is not needed is an error."""

from functools import partial
from typing import assert_type

from taskglass import JobQueue, Limit, Outcome, Supervisor, TaskHandle, TaskSpec, current


async def send(user: int, subject: str = "hello") -> bool:
    return True


def resize(path: str) -> int:
    return 0


async def tick() -> None:
    pass


async def right(sup: Supervisor) -> None:
    spec = TaskSpec.restartable(send, max_retries=3, timeout=1.5)
    assert_type(sup.add(spec, 1), TaskHandle[bool])
    assert_type(await sup.add(send, 1, "subject", delay=1), Outcome[bool])
    assert_type((await sup.submit(resize, "a.png", slot="s")).unwrap(), int)
    assert_type(await sup.add_when_ready(TaskSpec.once(resize), "a.png"), TaskHandle[int])
    assert_type(sup.add(partial(send, 1, subject="x")), TaskHandle[bool])
    assert_type(current().call_on_loop(send, 1), bool)
    async with current().children() as group:
        assert_type(group.add(spec, 1, priority=5), TaskHandle[bool])
        group.add(resize, 1)  # type: ignore[arg-type]
    TaskSpec.once(send, needs=[TaskSpec.worker(tick)], limits=[Limit("api", rate=10)])
    Supervisor(
        specs=[TaskSpec.worker(tick), TaskSpec.cron(tick, "@daily"), tick], subscribers=[print]
    )
    await sup.run([TaskSpec.periodic(tick, every=1)])


async def wrong(sup: Supervisor) -> None:
    sup.add(TaskSpec.once(send), "one")  # type: ignore[arg-type]
    sup.add(send)  # type: ignore
    sup.submit(resize, 1, slot="s")  # type: ignore[arg-type]
    sup.add(send(1))  # type: ignore[call-overload]
    TaskSpec.once(send, max_retries=1)  # type: ignore[call-arg]
    TaskSpec.worker(tick, timeout="1")  # type: ignore[arg-type]
    Supervisor(specs=[TaskSpec.once(send)])  # type: ignore[arg-type]


async def batches(sup: Supervisor) -> None:
    async for user, sent in sup.map(TaskSpec.restartable(send), [1, 2]):
        assert_type(user, int)
        assert_type(sent, Outcome[bool])
    for path, resized in sup.map_blocking(resize, ["a.png"]):
        assert_type(path, str)
        assert_type(resized.unwrap(), int)
    sup.map(resize, [1])  # type: ignore


async def stored(queue: JobQueue) -> None:
    spec = queue.register(TaskSpec.restartable(send, name="send"))
    assert_type(await queue.enqueue(spec, 1, key="a"), str)
    assert_type(queue.enqueue_many_blocking(spec, [(1,), (2,)]), list[str])
    assert_type(await queue.retry("id"), bool)
    assert_type(await queue.retry(state="failed"), int)
    await queue.schedule("daily", spec, 1, cron="@daily")
    await queue.enqueue(spec, "one")  # type: ignore[arg-type]
    await queue.enqueue_many(spec, [("one",)])  # type: ignore[arg-type]
