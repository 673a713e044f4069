"""CPU-heavy jobs, each on a core. They stop when told to, and keep their count. Press Ctrl-C."""

import asyncio
from functools import partial
from math import isqrt

from taskglass import Supervisor, TaskSpec, current

PARTS = 2
SIZE = 50_000_000
CHUNK = 10_000


def count_primes(first: int) -> int:
    print("counting")
    found = 0
    for start in range(first, first + SIZE, CHUNK):
        numbers = range(max(start, 2), start + CHUNK)
        found += sum(all(n % d for d in range(2, isqrt(n) + 1)) for n in numbers)
        current().progress(numbers.stop - first, SIZE)
        if current().stopping:
            break
    return found


if __name__ == "__main__":  # Each child imports this file.
    jobs = [partial(count_primes, part * SIZE) for part in range(PARTS)]
    specs = [TaskSpec.once(job, run_in="process") for job in jobs]
    for outcome in asyncio.run(Supervisor().run(specs)):
        print(f"{outcome.kind} with {outcome.value} primes")
