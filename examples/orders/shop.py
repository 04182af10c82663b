"""Fake versions of the services that an order uses. Each prints what it does."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass
class Payment:
    reference: str
    amount: Decimal


def reserve(order_id: int, *, key: str) -> Decimal:
    """Reserve the goods, and return their price."""
    print(f"reserved order {order_id}")
    return Decimal("19.90")


def charge(order_id: int, amount: Decimal, *, key: str) -> Payment:
    """Charge the card. A real gateway charges only once for each `key`."""
    print(f"charged {amount} for order {order_id}")
    return Payment(f"pay_{key[:12]}", amount)


def send_receipt(order_id: int, payment: Payment) -> None:
    """Email the receipt to the customer."""
    print(f"emailed the receipt for {payment.reference}")


_tracked: set[int] = set()


def track(order_id: int, amount: Decimal) -> None:
    """Report the order to analytics. The first call for each order fails, to cause a retry."""
    if order_id not in _tracked:
        _tracked.add(order_id)
        raise ConnectionError("analytics is down")
    print(f"tracked order {order_id}")
