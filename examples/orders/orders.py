"""An order in four steps. When one fails, the retry goes on from there, so the card is charged once."""

import shop

import sidework

app = sidework.App()


@app.job(retry=12, backoff=lambda attempt, error: 2 ** (attempt - 1), keep_result=3600)
def fulfil(order_id: int) -> shop.Payment:
    job = sidework.current()
    # A crash can fall between a step's effect and its save. The key lets the service see that it is a repeat.
    price = job.step("reserve", shop.reserve, order_id, key=job.step_key("reserve"))
    payment = job.step("charge", shop.charge, order_id, price, key=job.step_key("charge"))
    job.step("email", shop.send_receipt, order_id, payment)
    job.step("analytics", shop.track, order_id, payment.amount)
    return payment


if __name__ == "__main__":
    print(fulfil.enqueue(42).result(timeout=60))
