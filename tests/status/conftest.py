from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from support import program
from support.queues import cluster, location, queue

__all__ = ["cluster", "location", "queue"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = program("chromium")
        with closing(
            playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        ) as it:
            yield it


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        yield page
    assert not errors
