"""Sends webhooks within each tenant's rate, and spares an endpoint that is down."""

import asyncio

from taskglass import Event, Limit, Supervisor, TaskSpec, current

ENDPOINTS = Limit("endpoints", rate=10, concurrent=5, trip_after=3, cool_off=1, by="tenant")

calls = {"acme": 0, "globex": 0}


async def post_webhook(event_id: int) -> None:
    """Stands for an HTTP request. Globex's endpoint refuses its first five."""
    tenant = current().labels["tenant"]
    calls[tenant] += 1
    refused = tenant == "globex" and calls[tenant] <= 5
    await asyncio.sleep(0.02)
    if refused:
        raise ConnectionError(f"{tenant} is down")
    print(f"delivered {event_id} to {tenant}")


DELIVER = TaskSpec.restartable(post_webhook, limits=[ENDPOINTS], timeout=10)


def report_breaker(event: Event) -> None:
    if event.kind == "breaker_changed" and event.labels:
        print(f"the breaker for {event.labels['tenant']} is {event.detail}")


async def main() -> None:
    async with Supervisor(subscribers=[report_breaker], log_failures=False) as sup:
        for event_id in range(1, 21):
            for tenant in calls:
                sup.add(DELIVER, event_id, labels={"tenant": tenant})
        sup.add(DELIVER, 999, labels={"tenant": "acme"}, priority=30)  # It passes acme's backlog.
        await sup.join()
    print(f"calls: {calls}")


if __name__ == "__main__":
    asyncio.run(main())
