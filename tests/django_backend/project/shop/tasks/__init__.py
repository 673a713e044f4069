import asyncio
import os

from django.db import transaction
from mysite.compat import task

from shop.models import Order
from taskglass import Backoff, Limit, current
from taskglass_django import supervised

ran = []


@task
def send_receipt(order_id):
    with transaction.atomic():  # It reads and then writes, which is what SQLite finds hard.
        order = Order.objects.get(id=order_id)
        order.receipt_sent = True
        order.save()


@task
async def send_receipt_async(order_id):
    return await Order.objects.filter(id=order_id).aupdate(receipt_sent=True)


@task
def echo(*args, **kwargs):
    ran.append(args)
    return args, kwargs


@task(queue_name="mail")
def mail():
    return "sent"


@task
def fail():
    raise ValueError("no luck, password=hunter2")


@task(takes_context=True)
@supervised(max_retries=2, backoff=Backoff.constant(0))
def succeed_on(context, attempt):
    if context.attempt < attempt:
        raise ConnectionError
    return context.task_result.id, context.task_result.status


@task
@supervised(timeout=0.01)
async def hang():
    await asyncio.Event().wait()


@task
@supervised(limits=iter([Limit("partner", trip_after=1, trip_on=Exception)]))
def call_a_partner():
    raise ConnectionError


@task
def return_an_object():
    return object()


@task
@supervised(run_in="process")
def count_orders_in_a_child():
    return os.getpid(), Order.objects.count()


@task(takes_context=True)
def outlast_the_first_worker(context):
    if context.attempt == 1:
        print("waiting for the stop")
        current().wait()
    return context.attempt


def not_a_task():
    print("not_a_task was called")
