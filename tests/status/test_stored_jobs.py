"""Stored jobs on the page: finding them, and retrying and canceling them."""

import json
import re
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from support import eventually
from support.queues import sql
from support.status import FITS, MARKUP, TOKEN, controlled, get, hang, serving
from taskglass import ConfigError, JobQueue, Limit, Supervisor, TaskError, TaskSpec
from taskglass.exporting import QueueView

pytestmark = pytest.mark.service

ARGUMENT = "jane@example.com"
VALUE = "receipt-4711"
ERRORS = {"connection": ConnectionError, "timeout": TimeoutError}


class Mailer:
    """A stored job that fails until it is mended."""

    def __init__(self, queue):
        self.queue = queue
        self.mended = False
        self.spec = queue.register(TaskSpec.once(self.send, name="send"))

    async def send(self, address: str, error: str) -> str:
        if not self.mended:
            raise ERRORS[error](f"no route \x00 {MARKUP}")
        return VALUE

    def enqueue(self, count, error="connection", **options):
        return self.queue.enqueue_many_blocking(self.spec, [(ARGUMENT, error)] * count, **options)


def count(queue, state, **filters):
    return len(queue.jobs_blocking(state=state, limit=10_000, **filters))


def post(server, path, token=TOKEN):
    return get(f"{server.url}/{path}", "POST", Authorization=f"Bearer {token}")


def test_after_an_outage_one_confirmed_action_retries_one_group(page, location, queue):
    mailer = Mailer(queue)
    mailer.enqueue(120, labels={"tenant": "acme"})
    mailer.enqueue(50, labels={"tenant": MARKUP})
    mailer.enqueue(30, "timeout", labels={"tenant": "acme"})
    with Supervisor(queue=queue, log_failures=False):
        eventually(lambda: count(queue, "failed") == 200, timeout=60)
    # A count that was slow, on a busy machine, would put the next one off for long.
    sql(location, "DELETE FROM taskglass_counts")
    mailer.mended = True
    with controlled(queue=queue) as (_, server):
        page.goto(server.url)
        page.locator("#backlog").get_by_role("link", name="200").click()
        groups = page.locator("#error-groups tbody tr")
        expect(groups).to_have_text(
            [re.compile("^ConnectionError.*170$"), re.compile("^Time.*30$")]
        )
        expect(page.locator("#jobs h2")).to_have_text("Gave up 1 to 100 of 200")
        page.get_by_role("button", name="Next 100").click()
        expect(page.locator("#jobs h2")).to_have_text("Gave up 101 to 200 of 200")
        page.set_viewport_size({"width": 320, "height": 700})
        assert page.evaluate(FITS)

        page.get_by_role("link", name="ConnectionError").click()
        page.get_by_label("With").fill("tenant=acme")
        page.keyboard.press("Enter")
        expect(groups).to_have_text([re.compile("120$")])
        page.get_by_label("Control token").fill(TOKEN)
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Retry all 120").click()
        assert count(queue, "failed") == 200

        questions = []
        page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
        page.get_by_role("button", name="Retry all 120").click()
        expect(page.locator("#result")).to_have_text("Put 120 jobs back in the queue.")
        assert questions == [
            "Retry 120 failed jobs with name=send, error=ConnectionError, tenant=acme?"
        ]
        eventually(lambda: count(queue, "completed") == 120)
        assert count(queue, "failed") == 80
        assert page.evaluate("window.ran") is None


def test_one_job_opens_by_its_id_and_schedules_are_listed(page, tmp_path):
    with closing(JobQueue(tmp_path / "jobs.db")) as queue:
        mailer = Mailer(queue)
        [job_id] = mailer.enqueue(1)
        queue.schedule_blocking(MARKUP, mailer.spec, ARGUMENT, "timeout", cron="0 9 1 1 *")
        with Supervisor(queue=queue, log_failures=False):  # Another process, which has gone.
            queue.wait_blocking(job_id, 30)
        with controlled(queue=queue) as (_, server):
            page.goto(f"{server.url}/#task={job_id}")
            expect(page.locator("#job-error mark")).to_contain_text("in send")
            mailer.mended = True
            page.get_by_label("Control token").fill(TOKEN)
            expect(page.get_by_role("button", name="Cancel job")).to_be_disabled()
            page.once("dialog", lambda dialog: dialog.accept())
            page.get_by_role("button", name="Retry job").click()
            expect(page.locator("#job-facts .chip")).to_have_text(["completed"])

            page.get_by_role("link", name="Stored jobs").click()
            page.get_by_label("Open").fill("1-0000000000000000")
            page.keyboard.press("Enter")
            expect(page.locator("#job-facts")).to_contain_text("The queue has no such job.")
            page.go_back()
            page.get_by_role("link", name="Schedules").click()
            expect(page.locator("#schedules tbody")).to_contain_text(f"{MARKUP}send0 9 1 1 * UTC")


def test_it_reads_no_argument_or_value_from_the_database(location, queue):
    mailer = Mailer(queue)
    [failed] = mailer.enqueue(1)
    with Supervisor(queue=queue, log_failures=False):
        queue.wait_blocking(failed, 30)
    [waiting] = mailer.enqueue(1)
    queue.schedule_blocking("daily", mailer.spec, ARGUMENT, "timeout", cron="0 9 * * *")
    for table, column in [("jobs", "args"), ("jobs", "value"), ("schedules", "args")]:
        sql(location, f"ALTER TABLE taskglass_{table} RENAME COLUMN {column} TO hidden_{column}")
    view = QueueView(queue)
    answers = [view.jobs("failed"), view.jobs("waiting"), view.schedules(), view.job(waiting)]
    assert [each["total"] for each in answers[:3]] == [1, 1, 1]
    assert ARGUMENT not in json.dumps(answers)
    assert view.retry(error="ConnectionError") == (1, 1)
    assert view.cancel(name="send") == (2, 2)


def test_every_kind_of_waiting_job_is_listed_with_the_first_due_first(queue):
    mailer = Mailer(queue)
    [delayed] = mailer.enqueue(1, delay=3_600)
    [ready] = mailer.enqueue(1)
    in_slot = mailer.enqueue(2, slot="tenant")
    found = QueueView(queue).jobs("waiting")
    assert [job["id"] for job in found["jobs"]] == [ready, *in_slot, delayed]
    assert (found["total"], found["complete"]) == (4, True)


def test_a_count_of_too_many_says_so_and_an_action_reaches_them_all(location, queue):
    mailer = Mailer(queue)
    rare = queue.register(TaskSpec.once(hang, name="rare"))
    queue.enqueue_blocking(rare)
    mailer.enqueue(21_000)
    sql(location, "UPDATE taskglass_jobs SET state = 'failed', finished_at = number")
    view = QueueView(queue)

    def total(**options):
        found = view.jobs("failed", **options)
        return found["total"], found["complete"]

    assert total() == (20_001, False)
    assert total(name="rare") == (1, True)
    assert total(thorough=True) == (21_001, True)
    assert view.retry(name="send") == (21_000, 21_000)
    assert total() == (1, True)


def test_a_group_is_of_exactly_one_class_of_error(location, queue):
    ids = Mailer(queue).enqueue(5)
    types = ["Error", "ErrorTwo", 'Fehlerä"%', None]
    for job_id, name in zip(ids, types, strict=False):
        error = json.dumps({"type": name, "message": "", "traceback": "", "qualified_type": ""})
        text = error if name else "damaged"
        number = job_id.split("-")[0]
        sql(location, f"UPDATE taskglass_jobs SET error = '{text}' WHERE number = {number}")
    sql(location, "UPDATE taskglass_jobs SET state = 'failed', finished_at = 1")
    view = QueueView(queue)
    assert {group["error_type"] for group in view.jobs("failed")["groups"]} == set(types)
    assert [view.retry(error=name).changed for name in types[:3]] == [1, 1, 1]
    with pytest.raises(ConfigError, match="at least one filter"):
        view.cancel(labels={})


def test_an_answer_says_what_came_of_the_action(queue):
    mailer = Mailer(queue)
    hanging = queue.register(TaskSpec.once(hang, name="hang"))
    with controlled(queue=queue) as (_, server):

        def result(path):
            return post(server, f"jobs/{path}").json()["result"]

        old = queue.enqueue_blocking(mailer.spec, ARGUMENT, "timeout", key="a")
        [other] = mailer.enqueue(1)
        eventually(lambda: count(queue, "failed") == 2)
        queue.enqueue_blocking(mailer.spec, ARGUMENT, "timeout", key="a", delay=3_600)
        mailer.mended = True
        assert result(f"{old}/retry").endswith("another job with the same key is unfinished")
        assert result("retry?state=failed").startswith("Put 1 job back in the queue. Left 1 job")
        queue.wait_blocking(other, 30)
        assert VALUE not in get(f"{server.url}/jobs/{other}.json").text
        assert result(f"{other}/cancel") == "Nothing changed: it is completed"
        assert result("cancel?state=waiting") == "Canceled 1 job"
        assert result("cancel?state=waiting").startswith("Nothing changed")

        running = queue.enqueue_blocking(hanging)
        eventually(lambda: get(f"{server.url}/jobs/{running}.json").json()["stack"])
        assert result("cancel?state=running&name=hang") == "Told 1 job to stop"
        assert queue.wait_blocking(running, 30).state == "canceled"
        assert post(server, "jobs/nonsense/retry").status == 404


def test_nothing_changes_without_the_token_or_with_a_filter_that_cannot_be_meant(tmp_path):
    with closing(JobQueue(tmp_path / "jobs.db")) as queue:
        [job_id] = Mailer(queue).enqueue(1, delay=3_600, labels={"note": TOKEN})
        with serving(queue=queue) as (_, server):
            assert post(server, "jobs/cancel?state=waiting").status == 403
        with controlled(queue=queue) as (_, server):
            for path in ("jobs/cancel?state=waiting", f"jobs/{job_id}/cancel"):
                assert post(server, path, token="wrong").status == 401
                assert get(f"{server.url}/{path}").status == 405
            strays = [{"name": ""}, {"label.team": " "}, {"tenant": "acme"}, {"state": "failed"}]
            for stray in strays:
                query = urlencode({"state": "waiting"} | stray)
                assert post(server, f"jobs/cancel?{query}").status == 400
            assert post(server, "jobs/cancel").status == 400
            assert get(f"{server.url}/jobs.json?state=lost").status == 400
            assert TOKEN not in get(f"{server.url}/jobs.json?state=waiting").text
        assert queue.get_blocking(job_id).state == "waiting"


def test_a_supervisor_without_a_queue_says_so():
    with controlled() as (_, server):
        assert (
            get(f"{server.url}/jobs.json?state=failed").text == "This supervisor has no JobQueue.\n"
        )
        assert get(f"{server.url}/service.json").json()["queue"] is None


async def banned():
    raise TaskError("banned", retry_after=630)


async def down():
    raise ConnectionError("down")


def test_a_waiting_job_says_what_holds_it_and_until_when(page, queue):
    partner = Limit("partner", pause_on_retry_after=True, by="tenant")
    api = Limit("api", trip_after=1, cool_off=270)
    cases = [
        (banned, partner, r"Held by partner.*the pause ends in 10\smin"),
        (down, api, r"Held by the open breaker of api.*next probe in 4\smin"),
    ]
    with controlled(queue=queue) as (sup, server):
        for fn, limit, words in cases:
            spec = queue.register(TaskSpec.once(fn, name=fn.__name__, limits=limit))
            queue.wait_blocking(queue.enqueue_blocking(spec, labels={"tenant": "acme"}), 30)
            page.goto(
                f"{server.url}/#job={queue.enqueue_blocking(spec, labels={'tenant': 'acme'})}"
            )
            expect(page.locator("#job-facts")).to_contain_text(re.compile(words))

        in_memory = sup.add(TaskSpec.once(banned, limits=partner), labels={"tenant": "acme"})
        page.goto(f"{server.url}/#task={in_memory.id}")
        expect(page.locator("#facts")).to_contain_text(re.compile(r"the pause ends in 10\smin"))
        in_memory.cancel()


def test_a_waiting_job_says_when_a_quota_has_room_for_its_cost(page, queue):
    tokens = Limit("tokens", rate=1_000, per=630)
    ask = queue.register(TaskSpec.once(lambda: None, name="ask", limits=tokens))
    with controlled(queue=queue) as (_, server):
        first = queue.wait_blocking(queue.enqueue_blocking(ask, cost={tokens: 700}), 30)
        large = queue.enqueue_blocking(ask, cost={tokens: 301})
        small = queue.enqueue_blocking(ask, cost={tokens: 300})
        facts = page.locator("#job-facts")

        page.goto(f"{server.url}/#job={large}")
        expect(facts).to_contain_text(re.compile(r"Held by the rate of tokens.*job in 10\smin"))
        [hold] = QueueView(queue).job(large)["limits"]
        assert first.enqueued_at + 630 <= hold["until"] <= first.finished_at + 631

        page.goto(f"{server.url}/#job={small}")  # It would fit, but may not starve the large one.
        expect(facts).to_contain_text("Starts in its turn, as tokens allows")


def test_a_waiting_job_says_that_its_limit_is_full(page, queue):
    one = Limit("one", concurrent=1)
    spec = queue.register(TaskSpec.once(hang, name="hang", limits=one))
    with controlled(queue=queue) as (_, server):
        running = queue.enqueue_blocking(spec)
        eventually(lambda: queue.get_blocking(running).state == "running")
        page.goto(f"{server.url}/#job={queue.enqueue_blocking(spec)}")
        expect(page.locator("#job-facts")).to_contain_text("until one of its running jobs ends")
        queue.cancel_blocking(name="hang")
