import django

from orders.models import Order

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@task(queue_name="mail")
def send_receipt(order_id):
    return f"Thank you for buying {Order.objects.get(pk=order_id).item}"
