"""Stand-ins for the services that an order touches. Each prints what it does."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass
class Payment:
    reference: str
    amount: Decimal


def reserve(order_id: int, *, key: str) -> Decimal:
    """Set the goods aside, and give their price."""
    print(f"reserved order {order_id}")
    return Decimal("19.90")


def charge(order_id: int, amount: Decimal, *, key: str) -> Payment:
    """A real gateway charges once for each `key`, however often it is asked."""
    print(f"charged {amount} for order {order_id}")
    return Payment(f"pay_{key[:12]}", amount)


def send_receipt(order_id: int, payment: Payment) -> None:
    print(f"emailed the receipt for {payment.reference}")


_tracked: set[int] = set()


def track(order_id: int, amount: Decimal) -> None:
    """Fails the first time for each order, to show what a retry repeats."""
    if order_id not in _tracked:
        _tracked.add(order_id)
        raise ConnectionError("analytics is down")
    print(f"tracked order {order_id}")
