"""The page, in a real browser."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from support.status import FITS, MARKUP, fail, hang, serving, troubled_shop
from taskglass import Supervisor
from taskglass.serving import HttpServer
from taskglass_status import StatusServer

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def shop():
    with troubled_shop() as (_, server):
        yield server


def test_it_shows_trouble_first_and_asks_nobody_else(page, shop):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(shop.url)
    expect(page).to_have_title("Degraded · shop · Taskglass")
    expect(page.locator("#reasons")).to_contain_text("charge is crash-looping")
    first = page.locator("#names tbody tr").first
    expect(first).to_contain_text(re.compile(r"charge.*3 times in a row · next start in \d+\smin"))
    expect(first).to_contain_text("ConnectionError: card network is down")
    expect(first.get_by_label("Durations").locator("rect.bad")).to_have_count(3)
    expect(first.get_by_label("Attempts").locator("rect.bad").first).to_be_visible()
    expect(page.locator("#tasks")).to_contain_text("1,500 of 6,000")
    assert page.locator("#tasks progress").evaluate("bar => bar.position") == 0.25
    expect(page.locator("#slots tbody tr").first).to_have_text("tenant-42sync running2")
    lane = page.get_by_label("The last attempts of charge")
    expect(lane.locator("rect.bad")).to_have_count(3)
    expect(page.get_by_label("The last attempts of export").locator("rect.busy")).to_have_count(1)
    expect(page.locator("#subscribers tbody")).to_contain_text("status")
    page.locator("summary", has_text="timed out").click()
    expect(page.locator("details[open] pre").first).to_contain_text("in hang")
    assert all(url.startswith(f"{shop.url}/") for url in asked)


def test_names_and_errors_stay_text(page, shop):
    page.goto(shop.url)
    page.locator("summary", has_text=MARKUP).click()
    for place in ("#names", "#tasks", "#slots", "details[open] pre"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    page.locator("#names").get_by_role("button", name=MARKUP).click()
    expect(page.locator("#names tbody tr")).to_have_count(1)
    page.locator("#tasks").get_by_role("link").click()
    expect(page.locator("#facts h2")).to_contain_text(MARKUP)
    assert page.locator("img, main script").count() == 0
    assert page.evaluate("window.ran") is None


def test_filters_are_kept_in_the_address(page, shop):
    page.goto(shop.url)
    rows = page.locator("#tasks tbody tr")
    page.get_by_label("Slot", exact=True).fill("tenant-42")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(3)
    page.locator("select").select_option("queued")
    page.reload()
    expect(rows).to_have_count(2)
    page.get_by_role("button", name="Show all").click()
    expect(rows).to_have_count(8)


WORST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (layers) => {
    for (const color of layers) { pen.fillStyle = color; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(
      (v) => (v <= 10 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  return Math.min(...[...document.querySelectorAll("main :is(span, td, th, dd, dt, h2, div, a, mark)")].map((node) => {
    const ratio = light([getComputedStyle(node).color]) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""  # noqa: E501


SMALLEST_TARGET = """Math.min(...[...document.querySelectorAll("a:not(svg a), button, summary")]
  .map((node) => node.getBoundingClientRect().height).filter(Boolean))"""


def test_it_is_legible_in_light_and_dark_and_fits_a_phone(page, shop):
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(shop.url)
    page.locator("summary").first.click()
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(WORST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2
    expect(page.locator("#names").get_by_text("Recent durations").nth(1)).to_be_visible()
    expect(page.locator("details[open] mark")).to_contain_text('status.py", line')
    assert page.evaluate(FITS)
    assert page.evaluate(SMALLEST_TARGET) >= 32
    page.locator("#tasks tr", has_text="export").get_by_role("link").click()
    expect(page.locator("#stack mark")).to_contain_text("in hang")
    assert page.evaluate(FITS) and page.evaluate(WORST_CONTRAST) >= 4.5


def test_it_admits_when_it_is_stale_and_recovers(page):
    with serving() as (_, server):
        page.goto(server.url)
        expect(page.locator("#verdict")).to_have_text("Healthy")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"does not answer.*\ss old"))
    expect(page.locator("#verdict")).to_have_text("Unknown (was healthy)")
    expect(page).to_have_title("No answer · shop")
    with Supervisor(name="again", subscribers=[StatusServer(port=server.port)]):
        expect(page).to_have_title("Healthy · again · Taskglass")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_service_that_hangs_is_stale_too_and_freezing_says_so(page, shop):
    page.clock.install()
    page.goto(shop.url)
    page.get_by_role("button", name="Freeze view").click()
    expect(page.locator("#clock")).to_contain_text("Frozen at")
    page.route("**/status.json*", lambda route: None)
    page.get_by_role("button", name="Go live").click()
    page.clock.fast_forward(6_000)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.unroute_all(behavior="ignoreErrors")


def test_it_works_under_a_prefix_with_or_without_the_slash(page):
    with serving(server=StatusServer(port=None)) as (sup, status):
        sup.add(hang)
        app = DispatcherMiddleware(NotFound(), {"/ops/tasks": status.wsgi_app})
        with closing(HttpServer(app, "127.0.0.1", 0)) as server:
            for path in ("/ops/tasks", "/ops/tasks/"):
                page.goto(server.url + path)
                expect(page.locator("#tasks tbody")).to_contain_text("hang")


def test_labels_filter_and_stay_text(page):
    with serving() as (sup, server):
        for team in ("billing", "mail"):
            sup.add(hang, labels={"team": team, MARKUP[:64]: MARKUP})
        sup.add(hang)
        sup.add(fail, labels={"team": "mail"}).wait()
        page.goto(server.url)
        rows = page.locator("#tasks tbody tr")
        chosen = page.locator("#chosen button")
        expect(rows).to_have_count(3)
        page.locator("#tasks .tag", has_text=MARKUP).first.click()
        expect(rows).to_have_count(2)
        page.fill("#label", "team = mail")
        page.press("#label", "Enter")
        expect(rows).to_have_count(1)
        page.reload()
        expect(chosen).to_contain_text([f"{MARKUP[:64]}={MARKUP}", "team=mail"])
        expect(page.locator("#failures small")).to_have_text("none since the start")
        assert (page.evaluate("window.ran"), page.locator("main img").count()) == (None, 0)
        chosen.first.click()
        expect(page.locator("#failures .tag").first).to_have_text("team=mail")
        page.click("#clear")
        expect(rows).to_have_count(3)
        expect(chosen).to_have_count(0)
