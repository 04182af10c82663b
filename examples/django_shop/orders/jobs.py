from orders.models import Order
from sidework.contrib.django import app, each


@app.job
def charge(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    order.paid = True
    order.save()


@app.job
def remind_unpaid() -> None:
    for order in each(Order.objects.filter(paid=False)):
        print(f"Order {order.pk} is not paid")
