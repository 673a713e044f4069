"""A child has the Django settings that a thread would have, or fails."""

import sqlite3
from contextlib import closing

import pytest

from processes.scripts import output_of, result_of, write

pytestmark = pytest.mark.service

SETTINGS = """
    SECRET_KEY = "key"
    INSTALLED_APPS = ["django.contrib.contenttypes"]
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "real.db",
            "TEST": {"NAME": "test.db"},
        }
    }
    GREETING = "real"
    UNPICKLABLE = {"hook": lambda: "from the module"}
    """
JOBS = """
    import os
    from django.conf import settings
    from django.contrib.contenttypes.models import ContentType
    from django.db import connection
    from taskglass import TaskSpec

    def in_child(sup, fn, *args):
        return sup.add(TaskSpec.once(fn, run_in="process"), *args).wait(30)

    def purge():
        with connection.cursor() as cursor:
            cursor.execute("DELETE FROM django_content_type")

    def database():
        assert connection.connection is None, "Each attempt has its own connection."
        with connection.cursor() as cursor:
            return os.path.basename(cursor.execute("PRAGMA database_list").fetchone()[2])

    def setting(name):
        return getattr(settings, name)

    def hook():
        return settings.UNPICKLABLE["hook"]()
    """


def run_tests(folder):
    """Django's own runner, beside a real database with one row."""
    with closing(sqlite3.connect(folder / "real.db", isolation_level=None)) as real:
        real.execute("CREATE TABLE django_content_type AS SELECT 1 AS id")
        output = output_of(folder, "-m", "django", "test", "--settings=settings", "--noinput")
        assert real.execute("SELECT id FROM django_content_type").fetchall() == [(1,)]
    return output


def test_under_the_test_runner_a_child_has_the_test_database_and_the_overrides(tmp_path):
    write(
        tmp_path,
        settings=SETTINGS,
        jobs=JOBS,
        tests="""
        import os
        from django.test import TransactionTestCase, override_settings
        from jobs import ContentType, hook, in_child, purge, setting
        from taskglass import Supervisor

        class Jobs(TransactionTestCase):
            def setUp(self):
                self.sup = self.enterContext(Supervisor(max_processes=1, log_failures=False))

            def value(self, fn, *args):
                return in_child(self.sup, fn, *args).unwrap()

            @override_settings(GREETING="test")
            def test_database(self):
                assert ContentType.objects.exists()
                self.value(purge)
                assert not ContentType.objects.exists()
                assert self.value(setting, "EMAIL_BACKEND").endswith("locmem.EmailBackend")
                assert self.value(hook) == "from the module"

            def test_a_warm_child(self):
                assert self.value(os.getpid) == self.value(os.getpid)
                with override_settings(GREETING="test"), override_settings(OTHER=1):
                    assert self.value(setting, "GREETING") == "test"
                assert self.value(setting, "GREETING") == "real"

            @override_settings(UNPICKLABLE={"hook": lambda: "from the test"})
            def test_an_override_that_cannot_be_sent(self):
                for _ in range(2):
                    assert "setting UNPICKLABLE has a value" in str(in_child(self.sup, hook).error)
        """,
    )
    output = run_tests(tmp_path)
    assert "Ran 3 tests" in output
    assert "\nOK\n" in output


def test_a_test_database_in_memory_fails_only_a_job_that_uses_it(tmp_path):
    write(
        tmp_path,
        settings=SETTINGS.replace('"TEST": {"NAME": "test.db"},', ""),
        jobs=JOBS,
        tests="""
        from django.test import TestCase
        from jobs import in_child, purge, setting
        from taskglass import Supervisor

        class Jobs(TestCase):
            def test_it(self):
                with Supervisor(max_processes=1, log_failures=False) as sup:
                    assert in_child(sup, setting, "GREETING").value == "real"
                    assert "is in the parent's memory" in str(in_child(sup, purge).error)
        """,
    )
    output = run_tests(tmp_path)
    assert "Ran 1 test" in output
    assert "\nOK\n" in output


@pytest.mark.parametrize("integrations", [True, False])
def test_a_warm_child_follows_a_change_of_any_connection_setting(tmp_path, integrations):
    write(
        tmp_path,
        settings=SETTINGS,
        jobs="""
        import os, django
        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        django.setup()
        from django.db import connection

        def read():
            return [connection.settings_dict[key] for key in ("NAME", "HOST", "OPTIONS")]
        """,
        main=f"""
        import json
        from jobs import connection, read
        from taskglass import Supervisor, TaskSpec

        spec = TaskSpec.once(read, run_in="process")
        with Supervisor(max_processes=1, integrations={integrations}) as sup:
            before = sup.add(spec).wait(30).value
            connection.settings_dict.update(NAME="other.db", HOST="replica")
            connection.settings_dict["OPTIONS"]["timeout"] = 3
            print(json.dumps([before, sup.add(spec).wait(30).value]))
        """,
    )
    before, after = result_of(tmp_path, "main.py")
    assert before == ["real.db", "", {}]
    assert after == ["other.db", "replica", {"timeout": 3}]


CONFIGURE = """
    import json, django
    from django.conf import settings
    from taskglass import Supervisor

    def configure():
        settings.configure(
            INSTALLED_APPS=["django.contrib.contenttypes"],
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db"}},
            UNPICKLABLE={"hook": lambda: "from the script"},
        )
        django.setup()

    def work():
        import jobs
        return jobs.database(), hasattr(settings, "UNPICKLABLE")

    if WHEN:
        configure()

    if __name__ == "__main__":
        import jobs
        settings.DATABASES["default"]["NAME"] = "test.db"
        with Supervisor() as sup:
            print(json.dumps(jobs.in_child(sup, work).unwrap()))
    """


@pytest.mark.parametrize("child_too", [True, False])
def test_settings_that_were_configured_by_hand_reach_a_child(tmp_path, child_too):
    when = "True" if child_too else '__name__ == "__main__"'
    write(tmp_path, settings=SETTINGS, jobs=JOBS, main=CONFIGURE.replace("WHEN", when))
    result = result_of(tmp_path, "main.py", DJANGO_SETTINGS_MODULE="settings")
    assert result == ["test.db", child_too]
    assert not (tmp_path / "real.db").exists()
