from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from shop.models import Order
from shop.tasks import send_receipt, send_receipt_async

from mysite.compat import task


@task
def beside_the_views():
    return "found"


@transaction.atomic
def place_order(request):
    return JsonResponse({"id": send_receipt.enqueue(Order.objects.create().id).id})


async def place_order_async(request):
    order = await Order.objects.acreate()
    return JsonResponse({"id": (await send_receipt_async.aenqueue(order.id)).id})


urlpatterns = [path("orders", place_order), path("async-orders", place_order_async)]
