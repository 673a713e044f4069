"""A consumer that starts after its connection, restarts with it, and stops before it. Ctrl-C."""

import asyncio

from taskglass import Supervisor, TaskSpec, current


class Connection:
    """Stands for your broker's. The first one is dropped after half a second."""

    def __init__(self, number: int) -> None:
        self.number = number

    async def receive(self) -> str:
        await asyncio.sleep(0.1)
        return "an order"

    async def wait_dropped(self) -> None:
        await asyncio.sleep(0.5 if self.number == 1 else 1e9)


async def hold_connection() -> None:
    await asyncio.sleep(0.1)  # Connecting takes a moment.
    connection = Connection(current().attempt)
    print(f"connection {connection.number} is open")
    try:
        current().ready(connection)
        await connection.wait_dropped()
        raise ConnectionError("the broker hung up")
    finally:
        print(f"connection {connection.number} is closed")


async def consume_orders() -> None:
    connection: Connection = current().need(BROKER)
    print(f"consuming from connection {connection.number}")
    try:
        while not current().stopping:
            order = await connection.receive()
            with current().protect():
                await asyncio.sleep(0.05)
                print(f"handled {order}")
    finally:
        print("the consumer has stopped")


BROKER = TaskSpec.worker(hold_connection)
CONSUMER = TaskSpec.worker(consume_orders, needs=[BROKER])

if __name__ == "__main__":
    asyncio.run(Supervisor().run(CONSUMER))
