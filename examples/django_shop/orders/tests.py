from django.test import TestCase

from orders.jobs import charge
from orders.models import Order
from orders.tasks import send_receipt
from sidework.contrib.django import app
from sidework.testing import Jobs


class OrderTests(TestCase):
    def setUp(self):
        self.jobs = self.enterContext(Jobs(app))

    def test_a_job_sees_the_rows_of_the_test(self):
        order = Order.objects.create(item="tea")
        charge.enqueue(order.pk)
        self.jobs.drain()
        order.refresh_from_db()
        self.assertTrue(order.paid)

    def test_an_order_is_charged_once_it_is_committed(self):
        placed = self.client.post("/orders/", {"item": "tea"}).json()
        self.jobs.assert_enqueued(charge.bind(placed["order"]))
        self.jobs.drain()
        self.assertEqual(
            send_receipt.get_result(placed["receipt"]).return_value, "Thank you for buying tea"
        )
