"""The project's own tests, for Django's runner."""

import os
from datetime import datetime, timedelta
from types import FunctionType

from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from mysite.compat import PACKAGE, api, exceptions, signals, task

import taskglass_django
from shop import tasks
from shop.models import Order
from taskglass import AttemptTimeout, ConfigError, Limit
from taskglass_django import supervised

# Both are made while the settings still name the real database.
queue = taskglass_django.job_queue()
sup = taskglass_django.supervisor(log_failures=False)


def finished(result):
    queue.wait_blocking(result.id, timeout=30)
    result.refresh()
    return result


class Enqueuing(TestCase):
    def test_a_result_is_ready_and_comes_back_whole(self):
        tomorrow = timezone.now() + timedelta(days=1)
        variant = tasks.echo.using(priority=7, queue_name="mail", run_after=tomorrow)
        result = variant.enqueue("100% \N{SNOWMAN}", (1, 2), flag=None)
        self.assertEqual(result.status, "READY")
        self.assertEqual(result.args, ["100% \N{SNOWMAN}", [1, 2]])
        self.assertEqual(result.kwargs, {"flag": None})
        self.assertEqual(result.task, variant)
        self.assertEqual(tasks.echo.get_result(result.id), result)
        job = queue.get_blocking(result.id, connection=connection)
        self.assertAlmostEqual(job.due_at, tomorrow.timestamp(), places=3)

    async def test_from_a_coroutine(self):
        result = await tasks.echo.aenqueue(1)
        self.assertEqual(await tasks.echo.aget_result(result.id), result)

    @override_settings(USE_TZ=False)
    def test_naive_times(self):
        noon = datetime(2100, 1, 1, 12)
        result = tasks.echo.get_result(tasks.echo.using(run_after=noon).enqueue().id)
        self.assertEqual(result.task.run_after, noon)
        self.assertLess(abs(result.enqueued_at - timezone.now()), timedelta(minutes=1))

    def test_a_rollback_takes_the_job_with_it(self):
        with transaction.atomic():
            result = tasks.echo.enqueue()
            transaction.set_rollback(True)
        self.assertRaises(exceptions.TaskResultDoesNotExist, result.refresh)

    def test_wrong_ids(self):
        for wrong in "", "1-0000000000000000", "'; --", 7:
            self.assertRaises(exceptions.TaskResultDoesNotExist, tasks.echo.get_result, wrong)
        other = tasks.fail.enqueue().id
        self.assertRaises(exceptions.TaskResultMismatch, tasks.echo.get_result, other)

    @override_settings(TASKS={"default": {"BACKEND": "taskglass_django.Backend", "QUEUES": []}})
    def test_a_result_in_a_queue_that_only_another_process_has_used(self):
        result = tasks.echo.enqueue()
        with connection.cursor() as cursor:
            cursor.execute("UPDATE taskglass_jobs SET name = 'eu:west:shop.tasks.echo'")
        self.assertEqual(tasks.echo.get_result(result.id).task.queue_name, "eu:west")

    def test_what_is_not_json_is_refused(self):
        self.assertRaises(TypeError, tasks.echo.enqueue, timezone.now())
        with self.assertRaisesRegex(ConfigError, "would not come back equal"):
            tasks.echo.enqueue({1: "a key that JSON would change"})

    def test_a_second_function_with_the_same_path_is_refused(self):
        twin = task(FunctionType(tasks.echo.func.__code__, vars(tasks)))
        with self.assertRaisesRegex(exceptions.TaskException, "Two functions"):
            twin.enqueue()


class WithNoDatabase(SimpleTestCase):
    def test_supervised_says_what_is_wrong(self):
        with self.assertRaisesRegex(ConfigError, "below @task"):
            supervised(timeout=1)(tasks.echo)
        with self.assertRaisesRegex(ConfigError, "Did you mean max_retries"):
            supervised(retries=1)(tasks.not_a_task)
        with self.assertRaisesRegex(ConfigError, r"@task\(priority"):
            supervised(priority=1)
        with self.assertRaisesRegex(ConfigError, "max_retries too"):
            supervised(timeout=1, retry_on_timeout=True)
        with self.assertRaisesRegex(ConfigError, "api.* would never open.*trip_on=Exception"):
            supervised(limits=Limit("api", trip_after=2))(tasks.not_a_task)

    @override_settings(
        TASKS={"default": {"BACKEND": f"{PACKAGE}.backends.immediate.ImmediateBackend"}}
    )
    def test_a_supervised_task_runs_on_another_backend(self):
        self.assertEqual(tasks.succeed_on.enqueue(1).status, "SUCCESSFUL")
        self.assertRaisesRegex(ConfigError, "not Taskglass's", taskglass_django.supervisor)

    def test_wrong_settings(self):
        def with_options(**options):
            entry = {"BACKEND": "taskglass_django.Backend", "OPTIONS": options}
            return override_settings(TASKS={"default": entry})

        with with_options(database="missing"):
            self.assertEqual(
                [each.id for each in api.default_task_backend.check()], ["taskglass.E001"]
            )
        with with_options(leese=5), self.assertRaisesRegex(ConfigError, "no option 'leese'"):
            taskglass_django.job_queue()


class Running(TransactionTestCase):
    def test_values_and_times(self):
        result = tasks.echo.enqueue(1, b=2)
        with sup:
            finished(result)
        self.assertEqual(result.return_value, [[1], {"b": 2}])
        self.assertEqual(result.attempts, 1)
        self.assertEqual(result.errors, [])
        self.assertLessEqual(result.started_at, result.finished_at)

    def test_jobs_and_the_test_write_at_once(self):
        with sup:
            for _ in range(10):
                for each in tasks.send_receipt, tasks.send_receipt_async:
                    with transaction.atomic():
                        each.enqueue(Order.objects.create().id)
            for job in queue.jobs_blocking():
                self.assertIsNone(queue.wait_blocking(job.id, timeout=30).error)
        self.assertEqual(Order.objects.filter(receipt_sent=True).count(), 20)

    def test_a_failure_is_final_by_default(self):
        with sup:
            result = finished(tasks.fail.enqueue())
            timed_out = finished(tasks.hang.enqueue())
        self.assertEqual((result.status, result.attempts), ("FAILED", 1))
        self.assertIs(result.errors[0].exception_class, ValueError)
        self.assertIn("no luck", result.errors[0].traceback)
        self.assertNotIn("hunter2", result.errors[0].traceback)
        self.assertEqual((timed_out.status, timed_out.attempts), ("FAILED", 1))
        self.assertIs(timed_out.errors[0].exception_class, AttemptTimeout)

    def test_retries_and_signals(self):
        seen = []

        def record(sender, signal, task_result, **kwargs):
            seen.append((task_result.id, signal, task_result.status, task_result.attempts))

        for signal in signals.task_enqueued, signals.task_started, signals.task_finished:
            signal.connect(record, sender=taskglass_django.Backend)
            self.addCleanup(signal.disconnect, record, sender=taskglass_django.Backend)
        good = tasks.succeed_on.enqueue(2)
        bad = tasks.succeed_on.enqueue(4)
        with sup:
            self.assertEqual(finished(good).return_value, [good.id, "RUNNING"])
            finished(bad)
        self.assertEqual(
            [each[1:] for each in seen if each[0] == good.id],
            [
                (signals.task_enqueued, "READY", 0),
                (signals.task_started, "RUNNING", 1),
                (signals.task_started, "RUNNING", 2),
                (signals.task_finished, "SUCCESSFUL", 2),
            ],
        )
        endings = [each[2:] for each in seen if each[:2] == (bad.id, signals.task_finished)]
        self.assertEqual(endings, [("FAILED", 3)])

    def test_a_value_that_is_not_json_does_not_fail_the_task(self):
        with sup:
            result = finished(tasks.return_an_object.enqueue())
        self.assertIsNone(result.return_value)
        self.assertIn("was not stored", result.errors[0].traceback)

    def test_failures_that_are_final_open_a_breaker(self):
        with sup:
            finished(tasks.call_a_partner.enqueue())
            self.assertIn("partner", " ".join(sup.health().reasons))

    def test_priority_is_an_order(self):
        tasks.ran.clear()
        results = [tasks.echo.using(priority=each).enqueue(each) for each in (-100, 0, 1, 100)]
        with taskglass_django.supervisor(max_threads=1):
            finished(results[0])
        self.assertEqual(tasks.ran, [(100,), (1,), (0,), (-100,)])

    def test_a_worker_for_one_queue_name(self):
        left = [tasks.echo.enqueue(), tasks.mail.using(queue_name="default").enqueue()]
        taken = [tasks.mail.enqueue(), tasks.echo.using(queue_name="mail").enqueue()]
        with taskglass_django.supervisor(queues="mail"):
            self.assertEqual([finished(each).status for each in taken], ["SUCCESSFUL"] * 2)
        self.assertEqual([queue.get_blocking(each.id).attempts for each in left], [0, 0])

    def test_a_canceled_job_has_failed(self):
        result = tasks.echo.enqueue()
        queue.cancel_blocking(result.id)
        self.assertEqual(finished(result).status, "FAILED")
        self.assertEqual(result.errors[0].exception_class.__name__, "CancelledError")

    def test_a_child_process_uses_the_test_database(self):
        if connection.vendor == "sqlite":
            self.skipTest("A child cannot reach a database in memory.")
        Order.objects.create()
        with sup:
            pid, orders = finished(tasks.count_orders_in_a_child.enqueue()).return_value
        self.assertNotEqual(pid, os.getpid())
        self.assertEqual(orders, 1)


class Flushing(TransactionTestCase):
    def test_one(self):
        self.assertEqual(queue.jobs_blocking(), [])
        tasks.echo.enqueue()

    test_another = test_one


class LeftRunning(TransactionTestCase):
    def test_a_supervisor_does_not_block_the_teardown(self):
        sup.start_in_thread()
        self.assertEqual(finished(tasks.mail.enqueue()).return_value, "sent")


class WithNoTestDatabase(SimpleTestCase):
    """For a run of its own, in which Django makes no test database."""

    def test_the_real_one_is_refused(self):
        for use in tasks.echo.enqueue, queue.jobs_blocking:
            self.assertRaisesRegex(ConfigError, "not a test database", use)
