"""The host: a traced server on the supervisor's loop, and the clients that keep it busy."""

import asyncio

CLIENTS = 10
REQUESTS_PER_SECOND = 200
MUST_ARRIVE = "request while the receiver works"


class Application:
    """Each request makes two spans with the exporter's own provider, and adds a job."""

    def __init__(self, provider, add_job):
        self.requests = 0
        self.receiver_works = False
        self.spans_owed = 0  # Those named MUST_ARRIVE.
        self._tracer = provider.get_tracer("application")
        self._add_job = add_job

    async def run(self):
        async with await asyncio.start_server(self._serve, "127.0.0.1") as server:
            address = server.sockets[0].getsockname()
            await asyncio.gather(*(self._keep_asking(address) for _ in range(CLIENTS)))

    async def _keep_asking(self, address):
        reader, writer = await asyncio.open_connection(*address)
        clock = asyncio.get_running_loop().time
        began = clock()
        sent = 0
        interval = CLIENTS / REQUESTS_PER_SECOND
        try:
            while True:  # Those that are late go together, so a slow loop gets no fewer.
                await asyncio.sleep(interval)
                sent += (owed := int((clock() - began) / interval) - sent)
                writer.write(b"?" * owed)
                assert await reader.readexactly(owed) == b"!" * owed
        finally:
            writer.close()

    def _handle(self):
        self.spans_owed += (owed := self.receiver_works)
        with self._tracer.start_as_current_span(MUST_ARRIVE if owed else "request"):
            with self._tracer.start_as_current_span("query"):
                self.requests += 1
            self._add_job()

    async def _serve(self, reader, writer):
        try:
            while requests := await reader.read(1_024):  # A byte each.
                for _ in requests:
                    self._handle()
                writer.write(b"!" * len(requests))
        except ConnectionError:  # Its client was canceled.
            pass
        finally:
            writer.close()
