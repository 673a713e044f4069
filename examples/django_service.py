"""A Django project in one file. Its tasks are stored in its database, and run in the server.

export DATABASE_URL=postgresql://app:secret@localhost/shop PYTHONPATH=examples
python examples/django_service.py    # The management command. It also creates the table.
gunicorn -c python:django_service django_service:wsgi
uvicorn django_service:asgi
curl -X POST localhost:8000/orders
"""

import os
import sys
from urllib.parse import unquote, urlsplit

import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import BaseCommand, CommandError
from django.core.wsgi import get_wsgi_application
from django.db import connection, models, transaction
from django.http import JsonResponse
from django.urls import path

from taskglass_django import job_queue, supervised, supervisor

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

url = urlsplit(os.environ["DATABASE_URL"])
database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": url.path[1:],
    "USER": url.username,
    "PASSWORD": unquote(url.password or ""),
    "HOST": url.hostname,
    "PORT": url.port,
}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    DATABASES={"default": database},
    TASKS={"default": {"BACKEND": "taskglass_django.Backend"}},
)
django.setup()


class Order(models.Model):
    receipt_sent = models.BooleanField(default=False)

    class Meta:
        app_label = "shop"


@task
@supervised(max_retries=3)
def send_receipt(order_id: int) -> None:
    Order.objects.filter(id=order_id).update(receipt_sent=True)


@task
@supervised(max_retries=3, max_concurrent=10)  # Each running attempt has a connection.
async def send_receipt_async(order_id: int) -> None:
    await Order.objects.filter(id=order_id).aupdate(receipt_sent=True)


@transaction.atomic
def place_order(request):
    order = Order.objects.create()
    send_receipt.enqueue(order.id)  # In the same transaction: both exist, or neither.
    return JsonResponse({"id": order.id}, status=202)


async def place_order_async(request):
    order = await Order.objects.acreate()
    await send_receipt_async.aenqueue(order.id)
    return JsonResponse({"id": order.id}, status=202)


urlpatterns = [path("orders", place_order), path("async-orders", place_order_async)]

# For a worker in a process of its own, a project has `manage.py taskglass` in place of this.
sup = supervisor()

# wsgi.py, and the two hooks of gunicorn.conf.py.
wsgi = get_wsgi_application()


def post_worker_init(worker):
    sup.start_in_thread()


def worker_exit(server, worker):
    sup.shutdown_blocking()


# asgi.py. Django does not handle the lifespan, so this does.
django_asgi = get_asgi_application()


async def asgi(scope, receive, send):
    if scope["type"] != "lifespan":
        await django_asgi(scope, receive, send)
        return
    await receive()
    async with sup:
        await send({"type": "lifespan.startup.complete"})
        await receive()
    await send({"type": "lifespan.shutdown.complete"})


# management/commands/send_receipts.py
class Command(BaseCommand):
    help = "Sends the receipts that are missing."

    def handle(self, *args, **options):
        if Order._meta.db_table not in connection.introspection.table_names():
            with connection.schema_editor() as editor:  # In place of a migration.
                editor.create_model(Order)
        results = [send_receipt.enqueue(o.id) for o in Order.objects.filter(receipt_sent=False)]
        with sup:
            jobs = [job_queue().wait_blocking(result.id) for result in results]
        sent = sum(job.state == "completed" for job in jobs)
        self.stdout.write(f"sent {sent} receipt(s)")
        if sent < len(jobs):
            raise CommandError(f"{len(jobs) - sent} failed")


if __name__ == "__main__":
    Command().run_from_argv([sys.argv[0], "send_receipts", *sys.argv[1:]])
