"""A job that hangs twice and crashes once. Each time it costs one attempt, and nothing is left."""

import asyncio
import ctypes
import re
import subprocess

from taskglass import Backoff, Supervisor, TaskSpec, current


def render(page: str) -> str:
    match current().attempt:
        case 1:
            re.match(r"(a+)+$", "a" * 64 + "!")  # It holds the GIL for centuries.
        case 2:
            subprocess.run(["sleep", "600"], check=True)  # It is killed with the child.
        case 3:
            ctypes.string_at(0)  # A segmentation fault.
    return f"{page}.pdf"


spec = TaskSpec.restartable(render, run_in="process", timeout=0.5, backoff=Backoff.constant(0.1))


async def main() -> None:
    async with Supervisor() as sup:
        outcome = await sup.add(spec, "invoice")
    print(f"{outcome.kind} on attempt {outcome.attempts}: {outcome.value}")


if __name__ == "__main__":  # The child imports this file.
    asyncio.run(main())
