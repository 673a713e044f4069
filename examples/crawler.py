"""Fetches every URL in a file, with a progress bar. It exits with 1 if any could not be fetched.

Run it with `python examples/crawler.py urls.txt`, where the file has one URL on each line.
"""

import asyncio
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import httpx
from tqdm import tqdm

from taskglass import FatalError, Supervisor, TaskError, TaskSpec


async def fetch(client: httpx.AsyncClient, url: str) -> int:
    response = await client.get(url)
    status = f"HTTP {response.status_code}"
    if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise TaskError(status, retry_after=response.headers.get("Retry-After"))
    if not response.is_success:
        raise FatalError(status)  # Asking again would not help.
    return len(response.content)


async def crawl(urls: list[str]) -> int:
    sizes = []
    failures = defaultdict(list)
    async with (
        httpx.AsyncClient(follow_redirects=True) as client,
        Supervisor(max_concurrent=20, log_failures=False) as sup,
    ):
        spec = TaskSpec.restartable(partial(fetch, client), max_retries=2, timeout=30)
        with tqdm(total=len(urls), unit="page") as bar:
            async for url, outcome in sup.map(spec, urls):
                if outcome.ok:
                    sizes.append(outcome.unwrap())
                else:
                    failures[str(outcome.error) or type(outcome.error).__name__].append(url)
                bar.update()

    print(f"Fetched {len(sizes)} of {len(urls)} pages, {sum(sizes):,} bytes.")
    for reason, failed in sorted(failures.items()):
        print(f"{len(failed)} failed with {reason}, such as {min(failed)}")
    return 1 if failures else 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: crawler.py FILE_OF_URLS")
    sys.exit(asyncio.run(crawl(Path(sys.argv[1]).read_text().split())))
