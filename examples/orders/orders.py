"""Fulfils an order in four steps.

If a step fails, the retry resumes at that step, so the card is charged only once.
"""

import shop

import sidework

app = sidework.App()


@app.job(retry=12, backoff=lambda attempt, error: 2 ** (attempt - 1), keep_result=3600)
def fulfil(order_id: int) -> shop.Payment:
    job = sidework.current()
    # If the worker crashes after a step has run but before it is saved, the step runs again.
    # The idempotency key lets the service recognise the repeat.
    price = job.step("reserve", shop.reserve, order_id, key=job.step_key("reserve"))
    payment = job.step("charge", shop.charge, order_id, price, key=job.step_key("charge"))
    job.step("email", shop.send_receipt, order_id, payment)
    job.step("analytics", shop.track, order_id, payment.amount)
    return payment


if __name__ == "__main__":
    print(fulfil.enqueue(42).result(timeout=60))
