"""The jobs. The service imports them to enqueue them, and the workers to run them."""

import logging
import os
from http import HTTPStatus

import post_back

from sidework import App, GiveUp

app = App()  # finds Redis through $REDIS_URL
log = logging.getLogger(__name__)


@app.job(timeout=60)
def compute_factors(number: int, post_back_url: str) -> None:
    """Factor the number, and enqueue the delivery of the result."""
    log.info("Process %d is factoring %d", os.getpid(), number)
    # Delivery is a job of its own, so that a failed POST does not repeat the arithmetic.
    deliver.enqueue(post_back_url, number, prime_factors(number))


@app.job(retry=12, backoff=lambda attempt, error: 2 ** (attempt - 1), timeout=30)
def deliver(url: str, number: int, factors: list[int]) -> None:
    """POST the result, retrying after errors that may be temporary."""
    if not post_back.is_allowed(url):  # the list may have changed while the job waited
        raise GiveUp("the URL's host is not in ALLOWED_HOSTS")
    status = post_back.send(url, {"number": number, "factors": factors})
    if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        raise ConnectionError(f"the receiver answered {status}")  # any exception means "retry"
    if status >= 300:
        raise GiveUp(f"the receiver answered {status}")  # a retry would get the same answer


def prime_factors(number: int) -> list[int]:
    """Factor by trial division. For 16 digits this takes seconds, too long for a request."""
    factors = []
    divisor = 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1 if divisor == 2 else 2
        else:
            factors.append(divisor)
            number //= divisor
    if number > 1:
        factors.append(number)
    return factors
