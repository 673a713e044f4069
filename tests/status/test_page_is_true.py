"""What the page says is so, and what it shows leads somewhere; in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support import eventually
from support.status import TOKEN, controlled, fail, hang, refresh, serving, settled, succeed
from taskglass import Backoff, FileLeader, Limit, TaskSpec, current
from taskglass.testing import Recorder
from taskglass_history import HistoryExporter

pytestmark = pytest.mark.service

TIMES = "\N{MULTIPLICATION SIGN}"
LATER = Backoff.constant(3_600)


def once(name, fn=fail, **options):
    return TaskSpec.once(fn, name=name, **options)


def button(page, text):
    return page.get_by_role("button", name=text, exact=True)


def open_to_act(page, server, handle):
    page.goto(f"{server.url}/#task={handle.id}")
    expect(page.locator("#facts h2")).to_contain_text(handle.id)
    page.get_by_label("Control token").fill(TOKEN)


def accept_question(page):
    """Returns a list that will hold its text."""
    asked = []

    def accept(dialog):
        asked.append(dialog.message)
        dialog.accept()

    page.once("dialog", accept)
    return asked


async def parent_of(count, body=hang):
    async with current().children() as group:
        for _ in range(count):
            group.add(once("child", body))


def test_nothing_of_the_last_task_stays_under_the_next(page):
    with serving() as (sup, server):
        parent = sup.add(parent_of, 1)
        first = sup.add(fail, "the first error")
        second = sup.add(fail, "the second error")
        settled(server, 2)
        eventually(lambda: [child for child in sup.tasks(parent=parent) if child.stack()])
        page.goto(f"{server.url}/#task={parent.id}")
        page.locator("#children").get_by_role("link").click()
        expect(page.locator("#stack")).to_contain_text("in hang")
        page.locator("#stack mark").evaluate("line => getSelection().selectAllChildren(line)")
        page.go_back()
        expect(page.locator("#stack")).to_contain_text("in parent_of")

        page.goto(f"{server.url}/#task={first.id}")
        page.locator("#attempts summary").click()
        page.goto(f"{server.url}/#task={second.id}")
        expect(page.locator("#attempts")).to_contain_text("the second error")
        expect(page.locator("#task")).not_to_contain_text("the first error")


def test_a_count_by_label_is_true_or_says_at_least(page):
    with serving() as (sup, server):

        def charge(orders):
            for order in orders:
                sup.add(once("charge"), labels={"team": "billing", "order": order})
            settled(server, orders.stop)

        def look(label):
            page.goto(f"{server.url}/#label.{label}")
            return page.locator("#failures .chip")

        charge(range(400))
        expect(look("team=billing")).to_have_text(f"failed {TIMES}400")
        expect(look("order=3")).to_have_text("failed")
        charge(range(400, 600))
        expect(look("team=billing")).to_have_text(f"failed at least {TIMES}500")
        expect(look("order=3")).to_have_count(0)
        expect(page.locator("#failures small")).to_contain_text("among those that are remembered")


def test_a_name_finds_its_failure_under_a_flood_of_others(page):
    with serving() as (sup, server):
        sup.add(once("nightly_invoice"), "missing invoice").wait()
        for number in range(60):
            sup.add(once(f"hook_{number}"))
        settled(server, 61)
        page.goto(f"{server.url}/#name=nightly_invoice")
        expect(page.locator("#failures summary")).to_contain_text("missing invoice")


def test_the_one_failing_task_of_many_stands_for_its_name_and_comes_first(page):
    async def sync(tenant):
        if tenant == 250:
            raise PermissionError("token expired")

    spec = TaskSpec.periodic(sync, every=3_600, max_retries=0, unique=False)
    with serving() as (sup, server):
        for tenant in range(300):
            sup.add(spec, tenant, labels={"tenant": tenant})
        settled(server, 300)
        page.goto(server.url)
        row = page.locator("#names tbody tr")
        expect(row).to_contain_text(re.compile("1 failing.*token expired.*tenant=250.*none yet"))
        row.get_by_role("button", name="sync").click()
        expect(page.locator("#tasks small")).to_have_text("12 of 300 matching")
        first = page.locator("#tasks tbody tr").first
        expect(first).to_contain_text(re.compile("tenant=250.*token expired"))


def test_run_now_says_what_holds_the_task_and_until_when(page):
    api = Limit("api", trip_after=1, cool_off=250)
    with controlled() as (sup, server):
        by_breaker = sup.add(TaskSpec.restartable(fail, limits=api, backoff=LATER))
        by_need = sup.add(once("mail", needs=TaskSpec.worker(hang, name="db")), delay=3_600)
        settled(server, 1)
        for handle, holder in [(by_need, "Waits for db"), (by_breaker, "Held by the open breaker")]:
            open_to_act(page, server, handle)
            button(page, "Run now").click()
            expect(page.get_by_role("status")).to_contain_text(f"it has not started. {holder}")
        expect(page.locator("#facts")).to_contain_text(re.compile(r"next probe in 4\smin"))


def test_a_limit_leads_to_the_tasks_that_it_holds_and_a_slot_to_its_owner(page):
    call = once("call", succeed, limits=Limit("partner", rate=1, per=600))
    with serving() as (sup, server):
        for _ in range(3):
            sup.add(call)
        owner = sup.submit(once("owner", hang), slot="s")
        sup.submit(once("behind", hang), slot="s")
        settled(server, 1)
        page.goto(server.url)
        page.locator("#limits").get_by_role("button", name="2").click()
        rows = page.locator("#tasks tbody tr")
        expect(rows).to_have_text([re.compile(r"^call.*the rate frees in 10\smin")] * 2)
        button(page, "Show all").click()
        rows.filter(has_text="Waits for slot").get_by_role("link", name="owner").click()
        expect(page.locator("#facts h2")).to_contain_text(owner.id)


def test_a_pause_or_a_cancel_that_stops_nothing_says_so(page, tmp_path):
    spec = TaskSpec.worker(hang, singleton=True)
    result = page.get_by_role("status")
    with controlled(leader=FileLeader(tmp_path / "lock")) as (leader, server):
        running = leader.add(spec)
        job = leader.add(hang)
        eventually(lambda: running.stack() and job.stack())
        open_to_act(page, server, job)
        button(page, "Pause task").click()
        expect(result).to_contain_text("holds nothing back: its one attempt goes on")
        with controlled(leader=FileLeader(tmp_path / "lock")) as (standby, server):
            waiting = standby.add(spec)
            eventually(lambda: waiting.state == "standby")
            open_to_act(page, server, waiting)
            button(page, "Pause task").click()
            expect(result).to_contain_text("running in another process goes on")
            asked = accept_question(page)
            button(page, "Cancel task").click()
            expect(result).to_contain_text("ends only in this process")
            assert "ends only in this process" in asked[0]
            assert "It ends," not in asked[0]
            assert running.state == "running"


def test_a_double_click_is_one_action_and_its_result_clears(page):
    events = Recorder()
    with controlled(events) as (sup, server):
        handle = sup.add(TaskSpec.periodic(hang, every=3_600, delay=3_600))
        handle.pause()
        page.clock.install()
        open_to_act(page, server, handle)
        for text, said in [("Resume task", "Resumed."), ("Run now", "Started.")]:
            button(page, text).dblclick(delay=150)
            expect(page.get_by_role("status")).to_have_text(said)
            expect(button(page, "Pause task")).to_be_enabled()
        page.clock.fast_forward(30_000)
        expect(page.locator("#result")).to_be_empty()
    actions = [event.kind for event in events.events if event.requested_by]
    assert actions == ["task_resumed", "run_requested"]


def test_canceling_a_child_says_what_becomes_of_its_family(page):
    with controlled() as (sup, server):
        parent = sup.add(parent_of, 40)
        eventually(lambda: len(sup.tasks(parent=parent)) == 40)
        open_to_act(page, server, sup.tasks(parent=parent)[0])
        asked = accept_question(page)
        button(page, "Cancel task").click()
        expect(page.get_by_role("status")).to_contain_text("its parent parent_of fails")
        assert "parent_of fails, and its 39 other active child(ren) are canceled" in asked[0]
        assert parent.wait().kind != "completed"


def test_a_parent_leads_to_its_failed_child(page):
    with serving() as (sup, server):
        parent = sup.add(parent_of, 1, fail)
        parent.wait()
        page.goto(f"{server.url}/#task={parent.id}")
        expect(page.locator("#children")).to_contain_text(re.compile("1 failed.*no route", re.S))
        page.locator("#children").get_by_role("link").click()
        expect(page.locator("#attempts")).to_contain_text("raise ConnectionError")


def test_jobs_that_gave_up_are_counted_and_named_and_it_says_why_none_runs_again(page):
    spec = TaskSpec.restartable(fail, max_retries=2, backoff=Backoff.constant(0))
    with serving() as (sup, server):
        handles = [sup.add(spec, labels={"order": order}) for order in range(3)]
        sup.join_blocking()
        page.goto(server.url)
        expect(page.locator("#failures summary")).to_contain_text(f"failed {TIMES}93 gave up")
        page.locator("#failures summary").click()
        listed = page.locator("#failures li")
        expected = [f"{handle.id} order={order}" for order, handle in enumerate(handles)]
        assert sorted(listed.all_inner_texts()) == expected
        listed.get_by_role("link").first.click()
        expect(page.locator("#facts")).to_contain_text("cannot be run again from here")


def test_with_a_history_what_ended_before_a_restart_is_listed_and_can_be_opened(page, tmp_path):
    with serving(HistoryExporter(tmp_path / "h.db")) as (sup, _):
        for order in range(3):
            sup.add(once("charge"), "card declined", labels={"order": order}).wait()
        done = sup.add(succeed, labels={"team": "mail"})
        done.wait()
    with serving(HistoryExporter(tmp_path / "h.db"), name="another") as (sup, _):
        sup.add(fail).wait()
    with serving(HistoryExporter(tmp_path / "h.db")) as (sup, server):
        page.goto(server.url)
        summary = page.locator("#earlier summary")
        expect(summary).to_contain_text([f"charge failed {TIMES}33 gave upConnectionError: card"])
        expect(summary).to_have_count(1)
        page.goto(f"{server.url}/#label.order=1")
        expect(summary).to_contain_text("charge failed1 gave up")
        summary.click()
        expect(page.locator("#earlier mark")).to_contain_text("raise ConnectionError")
        page.locator("#earlier").get_by_role("link").first.click()
        expect(page.locator("#facts")).to_contain_text(re.compile("Ended as failed.*order=1"))
        page.goto(f"{server.url}/#task={done.id}")
        expect(page.locator("#facts")).to_contain_text(re.compile("Ended as completed.*team=mail"))


def test_every_task_and_slot_can_be_paged_to_and_the_timeline_stays(page):
    with serving() as (sup, server):
        for _ in range(5_000):
            last = sup.add(once("send", hang), delay=3_600)
        for slot in range(299):
            running = sup.submit(once("sync", hang), slot=slot)
        eventually(running.stack)
        page.goto(f"{server.url}/#tasks_offset=5100")
        bars = page.locator("#timeline rect.busy")
        expect(bars).to_have_count(30)
        page.locator("#tasks").get_by_role("button", name="Next 100").click()
        expect(page.locator("#tasks small")).to_have_text("5,201 to 5,299 of 5,299 active")
        expect(page.locator("#tasks h2")).to_be_in_viewport()
        expect(page.locator("#tasks")).to_contain_text(last.id)
        expect(bars).to_have_count(30)

        expect(page.locator("#slots nav")).to_be_empty()  # It would skip the folded rows.
        page.locator("#slots").get_by_role("button", name="Show 88 more").click()
        for shown in ("101 to 200", "201 to 299"):
            page.locator("#slots").get_by_role("button", name="Next 100").click()
            expect(page.locator("#slots small")).to_have_text(f"{shown} of 299 busy")


def test_an_open_traceback_keeps_its_place_on_the_screen(page):
    with serving() as (sup, server):
        sup.add(fail)
        page.goto(server.url)
        page.locator("#failures summary").click()
        traceback = page.locator("#failures details[open] pre")
        top = traceback.bounding_box()["y"]
        for number in range(40):
            sup.add(once(f"hook_{number}"))
        settled(server, 41)
        refresh(page)
        expect(page.locator("#failures summary")).to_have_count(41)
        assert traceback.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_an_attempts_open_traceback_outlasts_the_next_attempt(page):
    with serving() as (sup, server):
        handle = sup.add(TaskSpec.restartable(fail, backoff=LATER))
        page.goto(f"{server.url}/#task={handle.id}")
        page.locator("#attempts summary").click()
        handle.run_now()
        settled(server, 2)
        refresh(page)
        expect(page.locator("#attempts tbody tr")).to_have_count(2)
        expect(page.locator("#attempts tr", has_text="#1").locator("pre")).to_be_visible()


def test_a_slot_keeps_its_name_between_runs(page):
    with serving() as (sup, server):
        for slot in range(40):
            sup.submit(once("sync", succeed), slot=slot).wait()
        settled(server, 40)
        page.goto(f"{server.url}/#slot=0")
        expect(page.locator("#names tbody tr")).to_contain_text("sync")


def test_a_wrong_address_is_called_that_and_offers_a_way_on(page):
    with serving() as (_, server):
        page.goto(f"{server.url}/#state=failed")
        expect(page.locator("#notice")).to_contain_text("failed are among the failures")
        expect(page.locator("header")).not_to_contain_text("Not connected")
        page.get_by_role("link", name="Show all").click()
        expect(page.locator("#verdict")).to_have_text("Healthy")
