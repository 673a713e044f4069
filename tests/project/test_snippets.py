"""Every Python snippet in the docs runs. There are three kinds:

- A file begins with its name, such as `# app.py`. A test writes it, and runs the page's command.
- A program starts a supervisor by itself. It is listed in `PROGRAMS`, with what it prints.
- Anything else is a fragment, which `fragments.py` runs among stand-ins.
"""

import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import django
import httpx
import pytest

from support import ROOT, eventually
from support.command import taskglass
from support.docs import PAGES, blocks, file_name, is_program, on_any_port, write_files
from support.processes import python, serving
from taskglass import JobQueue

pytestmark = pytest.mark.service

PROGRAMS = {
    "README.md": "sent to 42",
    "docs/batches.md": "0 failed: division by zero",
    "docs/logging.md": "#1 card declined",
    "docs/processes.md": "The attempt passed its timeout of 0.5 s.",
    "docs/queue.md": "welcomed 42",
    "docs/shutdown.md": "300 completed",
    "docs/tasks.md": "sent to 42",
    "docs/testing.md": "the warehouse is down",
    "docs/threads.md": "completed",
}
SERVICES = {
    "README.md": "refresh_cache",
    "docs/celery.md": "refresh_rates",
    "docs/command.md": "clean_up",
}
WEB_GUIDES = {"docs/fastapi.md": "welcome, ada", "docs/flask.md": "welcome to app, ada"}
OTHER_FILES = {
    "docs/deployment.md",  # tests/examples/test_recipes.py
    "docs/django.md",
    "docs/singletons.md",  # tests/leaders/test_command.py
    "docs/testing.md",  # Below, and tests/engine/test_testing_with_libraries.py
    "docs/tutorial.md",  # test_tutorial.py
}


def command_on(page, program):
    lines = "".join(blocks(page, "sh")).splitlines()
    return shlex.split(next(line for line in lines if line.startswith(program)), comments=True)


def output_of(*arguments, **options):
    with python(*arguments, **options) as program:
        assert program.wait(60) == 0
        return program.output


def test_no_file_is_left_out():
    pages = {page for page in PAGES if any(map(file_name, blocks(page)))}
    assert pages == {*SERVICES, *WEB_GUIDES, *OTHER_FILES}


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_program, blocks(page)))])
def test_a_program_runs(page, tmp_path):
    [source] = filter(is_program, blocks(page))
    (tmp_path / "program.py").write_text(on_any_port(source))
    assert PROGRAMS[page] in output_of("program.py", cwd=tmp_path)


def test_the_fragments_run():
    output = output_of(Path(__file__).with_name("fragments.py"), PYTHONPATH=ROOT / "tests")
    assert int(re.search(r"(\d+) fragments ran", output)[1]) > 20


@pytest.mark.parametrize("page", SERVICES)
def test_a_list_of_specs_gives_a_page_and_metrics(page, tmp_path):
    write_files(blocks(page), tmp_path)
    with taskglass(*command_on(page, "taskglass run")[1:], cwd=tmp_path) as service:

        def get(path):
            return httpx.get(service.url + path, timeout=30, trust_env=False).text

        counted = rf'taskglass_attempts_total\{{.*task="{SERVICES[page]}".*\}} [1-9]'
        eventually(lambda: re.search(counted, get("/metrics")), every=0.1)
        assert "<title>" in get("/")
        assert SERVICES[page] in get("/status.json")
        assert service.stop() == 0


def test_the_readmes_first_file_has_ten_lines():
    assert len(blocks("README.md")[0].splitlines()) <= 10


@pytest.mark.parametrize("page", WEB_GUIDES)
def test_a_web_guide_serves_and_passes_its_own_test(page, tmp_path):
    write_files(blocks(page), tmp_path)
    server = command_on(page, ("uvicorn", "gunicorn"))
    address = ["--port", "0"] if server[0] == "uvicorn" else ["--bind", "127.0.0.1:0"]
    address += ["--workers", "1"]  # gunicorn's others could miss a SIGTERM while they boot.
    with serving("-m", *server, *address, cwd=tmp_path, HOME=tmp_path) as (program, client):
        assert client.post("/users/ada").status_code == 202
        program.await_output(WEB_GUIDES[page])
        program.stop()
        assert "Traceback" not in program.output
    assert "1 passed" in output_of("-m", "pytest", "test_app.py", cwd=tmp_path)
    with closing(JobQueue(tmp_path / "state/jobs.db")) as served:  # The test's job is not here.
        assert [job.state for job in served.jobs_blocking()] == ["completed"]


def test_the_celery_guides_job_is_sent_by_one_process_and_run_by_another(tmp_path):
    write_files(blocks("docs/celery.md"), tmp_path)
    with taskglass(*command_on("docs/celery.md", "taskglass run")[1:], cwd=tmp_path) as service:
        assert "receipt-42" in output_of("send.py", cwd=tmp_path)
        assert service.stop() == 0


def test_the_test_of_a_stored_job_passes(tmp_path):
    write_files(blocks("docs/testing.md"), tmp_path)
    assert "1 passed" in output_of("-m", "pytest", "--noconftest", "test_invoices.py", cwd=tmp_path)


DJANGO_SETTINGS = """
SECRET_KEY = "test"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "mysite.urls"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
"""
DJANGO_PROJECT = [
    """# mysite/urls.py
from django.urls import path
from shop.views import place_order
urlpatterns = [path("orders", place_order)]
""",
    "# shop/__init__.py\n",
    """# shop/models.py
from django.db import models
class Order(models.Model):
    receipt_sent = models.BooleanField(default=False)
""",
]


def test_the_django_guide_serves_and_passes_its_own_test(tmp_path):
    package = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
    settings, *snippets = [
        each.replace("django.tasks", package) for each in blocks("docs/django.md")
    ]
    write_files([settings + DJANGO_SETTINGS, *DJANGO_PROJECT, *snippets], tmp_path)
    options = {"cwd": tmp_path, "HOME": tmp_path, "DJANGO_SETTINGS_MODULE": "mysite.settings"}
    assert "Ran 1 test" in output_of("-m", "django", "test", "shop", **options)
    output_of("-m", "django", "migrate", "--run-syncdb", **options)
    with serving("-m", "gunicorn", "mysite.wsgi", "-b", "127.0.0.1:0", **options) as (web, client):
        assert client.post("/orders").status_code == 202
        with closing(sqlite3.connect(tmp_path / "db.sqlite3")) as db:
            eventually(
                lambda: db.execute("SELECT receipt_sent FROM shop_order").fetchall() == [(1,)]
            )
        assert web.stop() == 0
