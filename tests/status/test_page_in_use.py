"""The page under a reader's hands while the service changes, in a real browser."""

import asyncio
import re
import signal
import threading
import time

import pytest
from playwright.sync_api import expect

from support import eventually
from support.bodies import process
from support.status import export, fail, get, hang, refresh, report, serving, settled, succeed
from taskglass import Backoff, FatalError, Supervisor, TaskSpec
from taskglass_status import StatusServer

pytestmark = pytest.mark.service


def once(name, fn=fail):
    return TaskSpec.once(fn, name=name)


def names(page):
    return page.locator("#names tbody tr button.link")


def test_back_undoes_a_filter_and_typing_a_slot_and_pause_keep_the_rest(page):
    with serving() as (sup, server):
        for name, slot in [("charge", "a"), ("charge", "b"), ("charge_card", "a"), ("mail", "c")]:
            sup.submit(once(name, hang), slot=slot)
        page.goto(server.url)
        rows = page.locator("#tasks tbody tr")
        names(page).first.click()
        expect(rows).to_have_count(2)
        page.go_back()
        expect(rows).to_have_count(4)
        expect(page.get_by_label("Name", exact=True)).to_have_value("")

        page.get_by_label("Name", exact=True).press_sequentially("char")
        expect(page).to_have_url(re.compile("#search=char$"))
        expect(rows).to_have_count(3)
        page.locator("#tasks").get_by_role("button", name="a", exact=True).first.click()
        expect(rows).to_have_count(2)
        expect(page).to_have_url(re.compile("#search=char&slot=a$"))

        page.clock.install()
        refresh(page)
        sup.submit(once("charge", hang), slot="a")
        page.get_by_role("button", name="Freeze view").click()
        with page.expect_request("**/marker") as first:
            asked = []
            page.on("request", lambda request: asked.append(request))
            page.clock.fast_forward(10_000)
            page.evaluate("fetch('marker')")
        assert (asked, rows.count()) == ([first.value], 2)
        expect(page).to_have_url(re.compile("#search=char&slot=a$"))
        page.go_back(), page.go_back()
        expect(rows).to_have_count(5)


def test_the_focus_and_a_selection_stay_with_their_task_and_failure(page):
    with serving() as (sup, server):
        chosen = sup.add(once("m", hang))
        copied = sup.add(once("n", hang))
        sup.add(once("first")), sup.add(once("second"))
        settled(server, 2)
        page.goto(server.url)

        def push_down(*names):
            for name in names:
                eventually(sup.add(once(name, hang)).stack)
            refresh(page)

        page.get_by_text(copied.id).evaluate("id => getSelection().selectAllChildren(id)")
        push_down(*"az")
        assert page.evaluate("getSelection().toString()") == copied.id
        page.locator("#tasks").get_by_role("link", name=chosen.id).focus()
        push_down(*"bc")
        push_down(*"defghijkl")  # And out of the folded table.
        page.keyboard.press("Enter")
        expect(page.locator("#facts h2")).to_contain_text(chosen.id)
        page.go_back()

        expect(page.locator("#failures")).to_be_visible()  # Until then, nothing in it takes focus.
        refresh(page)
        page.locator("#failures summary", has_text="first").focus()
        expect(page.locator("#failures summary", has_text="first")).to_be_focused()
        for count, name in enumerate(["first", "third", "second", "first"], 3):
            sup.add(once(name))
            settled(server, count)
            refresh(page)
        expect(page.locator("#failures summary b")).to_have_text(["third", "second", "first"])
        page.keyboard.press("Enter")
        expect(page.locator("#failures details[open] b")).to_have_text("first")


def test_a_slot_has_its_own_failures_and_progress(page):
    with serving() as (sup, server):
        for slot in "aaab":
            sup.submit(once("sync"), slot=slot).wait()
        exporting = sup.submit(once("sync", export), slot="a")
        sup.submit(once("sync", hang), slot="b")
        settled(server, 4)
        eventually(lambda: exporting.info().progress)
        for slot, count, bars in [("a", "failed \N{MULTIPLICATION SIGN}3", 1), ("b", "failed", 0)]:
            page.goto(f"{server.url}/#slot={slot}")
            expect(page.locator("#failures .chip")).to_have_text(count)
            expect(page.locator("#names progress")).to_have_count(bars)


async def reads():
    await hang()


async def writes():
    await hang()


def test_timeouts_are_grouped_by_the_applications_own_frames(page):
    async def job(step):
        await step()

    with serving() as (sup, server):
        for step in (reads, writes, reads):
            sup.add(TaskSpec.once(job, timeout=0.02), step).wait()
        settled(server, 3)
        page.goto(server.url)
        expect(page.locator("#failures .chip")).to_have_text([re.compile("out .2"), "timed out"])
        expect(page.locator("#failures mark")).to_contain_text(["in hang"] * 2)


def test_the_error_of_a_dead_worker_outlasts_other_failures(page):
    async def feed():
        raise FatalError("the licence ran out")

    with serving() as (sup, server):
        sup.add(TaskSpec.worker(feed)).wait()
        for number in range(60):
            sup.add(once(f"other-{number}"))
        settled(server, 61)
        page.goto(server.url)
        expect(page.locator("#failures summary").first).to_contain_text("the licence ran out")
        expect(page.locator("#names tbody tr").first).to_contain_text("the licence ran out")
        expect(page.locator("#failures small").first).to_contain_text("not all are listed")


def test_an_open_failure_stays_whole_until_it_is_marked_old_or_filtered_out(page):
    opened = page.locator("#failures details[open]")
    with serving() as (sup, server):
        sup.add(fail, "the one being read")
        page.goto(server.url)
        page.locator("#failures summary").click()
        sup.add(fail, "a later one")
        settled(server, 2)
        refresh(page)
        assert opened.inner_text().count("the one being read") == 2
        page.get_by_role("button", name="1 more since").click()
        assert opened.inner_text().count("a later one") == 2

        opened.locator("pre").evaluate("pre => getSelection().selectAllChildren(pre)")
        for number in range(60):
            sup.add(once(f"other-{number}"))
        settled(server, 62)
        refresh(page)
        expect(opened).to_contain_text("old: no longer listed")
        assert "a later one" in page.evaluate("getSelection().toString()")
    with Supervisor(subscribers=[StatusServer(port=server.port)]):
        refresh(page)
        expect(opened).to_contain_text("old: from before the restart")
        age = opened.locator(".when")
        before = age.inner_text()
        eventually(lambda: refresh(page) or age.inner_text() != before, every=0.1)
        page.get_by_label("Slot", exact=True).fill("elsewhere")
        expect(page.locator("#failures details")).to_have_count(0)


def test_the_worst_of_many_names_come_first_and_any_can_be_found(page):
    release = threading.Event()

    async def blocks():
        release.wait()

    with serving(loop_block_threshold=0.05) as (sup, server):
        sup.add(once("zz-blocker", blocks))
        eventually(lambda: sup.stats().loop_lag > 0.3)
        release.set()
        eventually(lambda: report(server, name="zz-blocker")["failures"])
        for number in range(299):
            for step in (succeed, fail, fail, succeed, fail):
                sup.add(once(f"job-{number:03}", step))
        for _ in range(5):
            sup.add(once("zz-charge_card"))
        settled(server, 1_501)
        page.goto(server.url)
        rows = page.locator("#names tbody tr")
        expect(rows.first).to_contain_text("zz-charge_cardjob · failing")
        expect(page.locator("#names tr.bad", has_text="zz-blocker")).to_contain_text("blocks the")

        page.locator("#names").get_by_role("button", name="Show 88 more").click()
        seen = names(page).all_inner_texts()
        for first in (101, 201, 301):
            page.locator("#names").get_by_role("button", name="Next 100").click()
            expect(page.locator("#names h2")).to_contain_text(f"{first} to")
            seen += names(page).all_inner_texts()
        assert len(set(seen)) == len(seen) == 301
        expect(page.locator("#names nav")).to_have_text("Previous")

        for typed in ("charge", "Charge_card", "zz-charge_card "):
            page.get_by_label("Name", exact=True).fill("nothing")
            refresh(page)
            page.get_by_label("Name", exact=True).fill(typed)
            refresh(page)
            expect(names(page)).to_have_text(["zz-charge_card"])


def test_the_row_of_the_other_names_leads_to_their_tasks_and_failures(page):
    with serving() as (sup, server):
        for number in range(1_000):
            sup.add(once(f"job-{number}", succeed))
        for number in range(101):
            sup.add(once(f"late-{number}", hang))
        sup.add(once("job-0", hang)), sup.add(once("job-1")), sup.add(once("late-failure"))
        settled(server, 1_002)
        page.goto(server.url)
        page.get_by_role("button", name="__other__").click()
        expect(page.locator("#failures summary b")).to_have_text(["late-failure"])
        page.locator("#tasks").get_by_role("button", name="Show 88 more").click()
        page.locator("#tasks").get_by_role("button", name="Next 100").click()
        expect(page.locator("#tasks tbody button.link")).to_have_text(["late-100"])


def test_a_stopped_process_shows_one_pause(page):
    source = """
        import time
        from taskglass import Supervisor
        from taskglass._engine.observe import watchdog
        from taskglass_status import StatusServer
        watchdog._REPORT_EVERY = 1  # So that a short pause is like one of 8 s.
        with Supervisor(subscribers=[server := StatusServer(port=0)], loop_block_threshold=1):
            print(server.url)
            time.sleep(120)
    """
    with process(source) as child:
        url = child.stdout.readline().strip()
        child.send_signal(signal.SIGSTOP)
        time.sleep(2)
        child.send_signal(signal.SIGCONT)
        eventually(lambda: get(f"{url}/status.json").json()["failures"])
        page.goto(url)
        said = re.compile(
            r"loop blockedThe event loop was blocked for [2-9]\.\d+ s while the process"
        )
        expect(page.locator("#failures summary")).to_contain_text([said])
        expect(page.locator("#failures summary")).to_have_count(1)


def test_a_running_schedule_shows_its_next_run_and_health_says_what_timed_out(page):
    with serving() as (sup, server):
        sup.add(TaskSpec.periodic(hang, name="refresh", every=3_600, delay=0))
        silent = TaskSpec.worker(asyncio.Event().wait, name="inbox", heartbeat_timeout=0.01)
        handle = sup.add(silent)
        handle.update(backoff=Backoff.constant(0.01))
        eventually(lambda: handle.info().streak >= 3)
        page.goto(server.url)
        expect(page.locator("#reasons")).to_contain_text("The last attempt sent no heartbeat")
        row = page.locator("#names tr", has_text="refresh")
        expect(row).to_contain_text(re.compile(r"On attempt 1 · for .* · next run in \d+\smin"))


def test_the_last_page_that_can_be_asked_for_offers_no_next(page):
    with serving() as (sup, server):
        spec = TaskSpec.once(hang, delay=3_600)
        for _ in range(10_101):
            sup.add(spec)
        page.goto(f"{server.url}/#name=hang&tasks_offset=9900")
        page.locator("#tasks").get_by_role("button", name="Next 100").click()
        expect(page.locator("#tasks nav")).to_have_text("Previous Filter to see the rest.")
