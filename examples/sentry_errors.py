"""Sentry needs no set-up beyond its own. Without SENTRY_DSN, the events are printed, not sent."""

import asyncio
import os

import sentry_sdk
from sentry_sdk.transport import Transport

from taskglass import Backoff, Supervisor, TaskSpec


class PrintingTransport(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            error = event["exception"]["values"][-1]
            tags = event["tags"]
            frames = " > ".join(frame["function"] for frame in error["stacktrace"]["frames"])
            whose = f"tenant {tags['tenant']}, attempt {tags['attempt']}"
            print(f"{event['level']}: {error['type']} in {frames} ({whose})")


def charge(tenant: str) -> None:
    sentry_sdk.set_tag("tenant", tenant)  # It stays in this attempt.
    raise ConnectionError("the bank is down")


async def export() -> None:
    await asyncio.sleep(60)


async def main() -> None:
    async with Supervisor(log_failures=False) as sup:
        # Of four failures, the first and the last are captured.
        retried = TaskSpec.restartable(charge, max_retries=3, backoff=Backoff.constant(0.01))
        await sup.add(retried, "acme")
        await sup.add(TaskSpec.once(export, timeout=0.05), labels={"tenant": "globex"})


if __name__ == "__main__":
    sentry_sdk.init(transport=None if os.environ.get("SENTRY_DSN") else PrintingTransport())
    asyncio.run(main())
