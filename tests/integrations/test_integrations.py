"""Django, Flask-SQLAlchemy and Sentry, always in other processes: they would change this one."""

import psycopg
import pytest

from support import ROOT, eventually
from support.postgres import running_cluster
from support.processes import python, serving

pytestmark = pytest.mark.service

EXAMPLES = ROOT / "examples"
NO_SENTRY_SERVER = {"SENTRY_DSN": "", "SENTRY_SPOTLIGHT": "0"}
SERVERS = {
    "gunicorn": "-c python:django_service -b 127.0.0.1:0 django_service:wsgi",
    "uvicorn": "--port 0 django_service:asgi",
}


@pytest.fixture(scope="module")
def postgres():
    with running_cluster() as cluster:
        yield cluster


def output_of(*arguments, **env):
    with python(*arguments, **NO_SENTRY_SERVER, **env) as program:
        assert program.wait(100) == 0
        return program.output


def run_cases(file, **env):
    cases = ROOT / "tests/integrations" / file
    options = "-q", "-p", "no:cacheprovider", "-p", "pytest_timeout"
    output_of("-m", "pytest", *options, cases, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **env)


def test_django(postgres):
    run_cases("django_cases.py", DATABASE_URL=postgres.dsn)


@pytest.mark.parametrize("release", ["3.7.2", "3.8.1"])
def test_an_attempt_keeps_one_connection_with_an_old_asgiref(release, tmp_path):
    """These two differ from the latest, and from each other, in how they choose a thread."""
    output_of("-m", "pip", "install", "--no-deps", "--target", tmp_path, f"asgiref=={release}")
    source = """
import asyncio, sys
sys.path.insert(0, sys.argv[1])
import asgiref, django
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.db import connection
from taskglass import Supervisor

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1] + "/db"}
settings.configure(DATABASES={"default": database})
django.setup()

@sync_to_async
def query(sql):
    return connection.cursor().execute(sql).fetchall()

async def job():
    await query("CREATE TEMP TABLE mine AS SELECT 7")
    in_a_child = await asyncio.create_task(query("SELECT * FROM mine"))
    return in_a_child + await query("SELECT * FROM mine")

async def main():
    async with Supervisor() as sup:
        for each in job, job, lambda: asyncio.run(job()):
            print((await sup.add(each)).unwrap())

print(asgiref.__version__)
asyncio.run(main())
async_to_sync(main)()
"""
    assert output_of("-c", source, tmp_path).splitlines() == [release] + ["[(7,), (7,)]"] * 6


def test_sentry():
    run_cases("sentry_cases.py")


def test_neither_library_is_imported_or_configured_for_the_application():
    source = """
import sys
from taskglass import Supervisor
async def nothing(): pass
def run():
    assert sup.add(nothing).wait().ok and sup.add(int).wait().ok
with Supervisor() as sup:
    run()
    assert not {"asgiref", "django", "sentry_sdk"} & set(sys.modules)
    sys.modules["sentry_sdk"] = None  # How an import is blocked.
    import django.conf, django.db, os
    run()
    os.environ["DJANGO_SETTINGS_MODULE"] = "not_there_yet"
    run()
    assert not django.conf.settings.configured
"""
    assert output_of("-c", source) == ""


def test_a_script_that_exits_during_a_capture_delivers_it():
    source = """
import atexit, threading
from taskglass import Supervisor
sup = Supervisor(log_failures=False)
sup.start_in_thread()
import sentry_sdk.transport
capturing, exiting = threading.Event(), threading.Event()
class Printing(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        print(envelope.get_event()["exception"]["values"][0]["type"])
def before_send(event, hint):
    capturing.set()
    exiting.wait()
    return event
sentry_sdk.init(transport=Printing(), before_send=before_send, auto_enabling_integrations=False)
sup.add(int, "x")
capturing.wait()
atexit.register(exiting.set)
"""
    assert output_of("-c", source) == "ValueError\n"


def test_the_sentry_example():
    assert sorted(output_of(EXAMPLES / "sentry_errors.py").splitlines()) == [
        "error: AttemptTimeout in export > sleep (tenant globex, attempt 1)",
        "error: ConnectionError in charge (tenant acme, attempt 4)",
        "warning: ConnectionError in charge (tenant acme, attempt 1)",
    ]


@pytest.fixture(scope="module")
def shop(postgres):
    assert output_of(EXAMPLES / "django_service.py", DATABASE_URL=postgres.dsn).startswith("sent 0")
    return postgres


def unsent(shop):
    return shop.query("SELECT id FROM shop_order WHERE NOT receipt_sent")


def test_the_django_example_as_a_management_command(shop):
    shop.query("INSERT INTO shop_order (receipt_sent) SELECT false FROM generate_series(1, 10)")
    output = output_of(EXAMPLES / "django_service.py", DATABASE_URL=shop.dsn)
    assert (output, unsent(shop)) == ("sent 10 receipt(s)\n", [])


@pytest.mark.parametrize("server", SERVERS)
def test_the_django_example_under_a_server(shop, server):
    clients = "FROM pg_stat_activity WHERE application_name = 'shop' AND query ~ 'shop_order'"
    env = {"DATABASE_URL": shop.dsn, "PYTHONPATH": EXAMPLES, "PGAPPNAME": "shop"}
    # Holds up the jobs' updates, and not the views' inserts, while the test has the lock.
    shop.query(
        "CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(2); RETURN NEW; END';"
        "CREATE OR REPLACE TRIGGER hold BEFORE UPDATE ON shop_order"
        " FOR EACH ROW EXECUTE FUNCTION hold()"
    )
    with serving("-m", server, *SERVERS[server].split(), **env) as (program, client):
        with psycopg.connect(shop.dsn, autocommit=True) as holder:
            holder.execute("SELECT pg_advisory_lock(2)")
            for path in "/orders", "/async-orders":
                assert client.post(path).status_code == 202
            held = f"{clients} AND wait_event = 'advisory'"
            eventually(lambda: len(shop.query(f"SELECT pid {held}")) == 2)
            shop.query(f"SELECT pg_terminate_backend(pid, 20000) {held}")
        eventually(lambda: not unsent(shop) and not shop.query(f"SELECT pid {clients}"))
        program.stop()
        assert program.output.count("failed on attempt 1, retrying") == 2
        assert "attempt 2" not in program.output


def test_the_flask_example_writes_every_row_and_returns_every_connection(postgres):
    with serving(EXAMPLES / "flask_database.py", 0, DATABASE_URL=postgres.dsn) as (program, client):
        for _ in range(30):
            assert client.post("/visits/ada").status_code == 202
        program.await_output("ada has come", times=30)
        assert postgres.query("SELECT count(*) FROM visit") == [(30,)]
        eventually(lambda: client.get("/pool").json() == {"in_use": 0})
        assert program.stop() == 0
        assert "Traceback" not in program.output
