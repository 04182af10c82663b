from django.db import transaction
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from orders.jobs import charge
from orders.models import Order
from orders.tasks import send_receipt


@csrf_exempt
@require_POST
def place_order(request):
    with transaction.atomic():
        order = Order.objects.create(item=request.POST["item"])
        charge.enqueue(order.pk)
        receipt = send_receipt.enqueue(order.pk)
    return JsonResponse({"order": order.pk, "receipt": receipt.id})
