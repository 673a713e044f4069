"""Three real workers call a real server, while they are stopped, killed and replaced. Long form:

LIMITS_HANDOVERS=20 LIMITS_HELD=100000 make test ARGS="tests/queue/test_limits_across_workers.py"
"""

import os
import time
from contextlib import ExitStack, closing

import pytest

from support import eventually
from support.limited_worker import GUARD, HOURLY, RATE, TOKENS, limited_worker, make_queue
from support.partner_api import running_partner
from support.queues import sql

HANDOVERS = int(os.environ.get("LIMITS_HANDOVERS", 2))
HELD = int(os.environ.get("LIMITS_HELD", 20_000))

pytestmark = [pytest.mark.service, pytest.mark.timeout(120 + 10 * HANDOVERS)]


class Service:
    def __init__(self, location, stack):
        self._location = location
        self._stack = stack
        self.partner = stack.enter_context(running_partner())
        queue, self._specs = make_queue(location)
        self.queue = stack.enter_context(closing(queue))
        self.workers = {}  # By pid. Those that have ended stay.
        for worker in [self._new_worker() for _ in range(3)]:
            worker.await_output("supervisor_started")

    def _new_worker(self):
        worker = self._stack.enter_context(limited_worker(self._location))
        self.workers[worker.pid] = worker
        return worker

    def enqueue(self, limit, tenant, count, *, tokens=1, takes=0):
        rows = [(self.partner.server_port, tenant, tokens, takes)] * count
        cost = {limit: tokens} if limit is TOKENS else None
        spec = self._specs[limit]
        return self.queue.enqueue_many_blocking(spec, rows, labels={"tenant": tenant}, cost=cost)

    def replace_last_caller(self, tenant, *, kill):
        worker = self.workers[self.partner.calls[tenant][-1].pid]
        if kill:
            worker.kill()
            worker.wait()
        else:
            assert worker.stop() == 0
        self._new_worker()
        return worker.pid

    def await_calls(self, tenant, count):
        """From workers that live."""

        def made():
            calls = self.partner.calls[tenant].copy()
            return sum(self.workers[call.pid].poll() is None for call in calls[before:])

        before = len(self.partner.calls[tenant])
        eventually(lambda: made() >= count)

    def owner_of(self, limit, tenant):
        statement = f"SELECT owner FROM taskglass_limits WHERE name = '{limit.name}'"
        [(owner,)] = sql(self._location, f"{statement} AND value = '{tenant}'")
        return owner

    def count_in_output(self, text):
        return sum(worker.output.count(text) for worker in self.workers.values())


@pytest.fixture
def service(location):
    with ExitStack() as stack:
        yield Service(location, stack)


def test_no_rate_and_no_number_at_once_is_exceeded_through_handovers(service):
    partner = service.partner
    tenants = ["a", "b", "c"]
    for tenant in tenants:
        service.enqueue(RATE, tenant, 500 * HANDOVERS, takes=0.03)
    for handover in range(HANDOVERS):
        service.await_calls("a", 25)
        service.replace_last_caller("a", kill=handover % 2 == 1)
    for tenant in tenants:
        service.await_calls(tenant, 5)
    assert len({call.pid for call in partner.calls["a"]}) > HANDOVERS
    assert max(partner.most_tokens_in_any(1, tenant) for tenant in tenants) <= 20
    assert max(partner.most_at_once.values()) == 3


@pytest.mark.parametrize("kill", [False, True], ids=["sigterm", "sigkill"])
def test_a_used_rate_an_open_breaker_and_a_ban_hold_the_next_worker(service, location, kill):
    partner = service.partner
    partner.down.add("down")
    partner.ban("banned", 3_600)
    cases = [(HOURLY, "spent", 5), (GUARD, "down", 3), (GUARD, "banned", 1)]
    for limit, tenant, calls in cases:
        service.enqueue(limit, tenant, 20)
        eventually(lambda tenant=tenant, calls=calls: len(partner.calls[tenant]) >= calls)
    for trouble in '"is_open": true', '"paused_for": 3':
        statement = f"SELECT 1 FROM taskglass_limits WHERE record LIKE '%{trouble}%'"
        eventually(lambda statement=statement: sql(location, statement))
    owners = {service.owner_of(limit, tenant) for limit, tenant, _ in cases}
    for tenant in {partner.calls[tenant][-1].pid: tenant for _, tenant, _ in cases}.values():
        service.replace_last_caller(tenant, kill=kill)
    eventually(lambda: all(service.owner_of(*case[:2]) not in {None, *owners} for case in cases))
    for limit in HOURLY, GUARD:  # By the time these have run, the others would have.
        [job_id] = service.enqueue(limit, "other", 1)
        assert service.queue.wait_blocking(job_id, 30).state == "completed"
    assert [len(partner.calls[tenant]) for _, tenant, _ in cases] == [5, 3, 1]


def test_a_quota_of_tokens_and_its_ban_hold_across_workers(service):
    partner = service.partner
    for tokens in [30, 400, 70] * 30:
        service.enqueue(TOKENS, "model", 3, tokens=tokens)
    service.await_calls("model", 3)
    ban_ends = partner.ban("model", 3)
    eventually(lambda: service.count_in_output("limit_paused"))
    service.replace_last_caller("model", kill=False)
    eventually(lambda: partner.calls["model"][-1].arrived > ban_ends)
    service.await_calls("model", 3)
    refused = partner.answered("model", 429)
    resumed = min(call.arrived for call in partner.calls["model"] if call.arrived > ban_ends)
    assert refused[-1].arrived - refused[0].arrived < 1
    assert resumed - ban_ends < 1
    assert partner.most_tokens_in_any(1, "model") <= 1_000


def test_a_held_backlog_is_left_alone_and_delays_no_other_tenant(service):
    partner = service.partner
    service.enqueue(HOURLY, "large", HELD)
    eventually(lambda: len(partner.calls["large"]) == 5)
    delays = []
    for tenant in "abcdefghij":
        service.enqueue(HOURLY, tenant, 1)
        enqueued = time.monotonic()
        [call] = eventually(lambda tenant=tenant: partner.calls[tenant])
        delays.append(call.arrived - enqueued)
    print(f"Beside {HELD:,} held jobs, the longest delay was {max(delays):.3f} s.")
    assert max(delays) < 1
    assert eventually(lambda: service.count_in_output("task_added hourly") == 15)
