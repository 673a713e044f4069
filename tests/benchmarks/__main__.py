"""The command line of `make bench`."""

import asyncio
import platform

import click

from benchmarks import batches, company, growth, history, queue_limits, queues, scale
from benchmarks.compare import CASES, compare
from benchmarks.interfaces import interfaces
from benchmarks.processes import processes
from benchmarks.responsiveness import responsiveness
from benchmarks.status_loads import status_loads
from taskglass import COMPILED


def history_rate(loop_factory):
    print(f"history keeps up with {history.measure(100_000):,.0f} tasks a second")


CHECKS = {
    "memory": scale.memory,
    "growth": growth.growth,
    "dispatch": company.dispatch,
    "batch-time": batches.batch_time,
    "batch-memory": batches.batch_memory,
    "idle": scale.idle,
    "responsiveness": responsiveness,
    "import": scale.imports,
    "history": history_rate,
    "processes": processes,
    "interfaces": interfaces,
    "status-loads": status_loads,
    "queue": queues.peers,
    "queue-latency": queues.latency,
    "queue-million": queues.million,
    "queue-workers": queues.workers,
    "queue-limits": queue_limits.limits,
}
KEYS = [case.key for case in CASES] + list(CHECKS)


@click.command()
@click.argument("only", nargs=-1, type=click.Choice(KEYS))
@click.option("--size", "sizes", multiple=True, type=int, default=(100, 10_000, 100_000))
@click.option("--body", "bodies", multiple=True, help="Only these bodies.")
@click.option("--rounds", type=int, help="Rounds of each pair; by default 21, 9 or 3 by size.")
@click.option("--uvloop", "use_uvloop", is_flag=True)
def main(only, sizes, bodies, rounds, use_uvloop):
    """Time the benchmarks named, or all."""
    loop_factory = asyncio.new_event_loop
    if use_uvloop:
        import uvloop

        loop_factory = uvloop.new_event_loop
    loop = "uvloop" if use_uvloop else "asyncio"
    build = "compiled" if COMPILED else "not compiled"
    print(f"CPython {platform.python_version()}, {loop}, {platform.machine()}, {build}")
    for case in CASES:
        for body in case.bodies if case.key in (only or KEYS) else ():
            for size in sizes if body in (bodies or case.bodies) else ():
                compare(case, size, body, loop_factory, rounds)
    for key, check in CHECKS.items():
        if key in (only or KEYS):
            check(loop_factory)


main()
