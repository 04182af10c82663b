"""Parsing a payload and encoding it again changes no byte, since Sidekiq's API finds jobs so."""

import pytest

from tests.support.payloads import make_due
from tests.support.workers import run_burst

pytestmark = pytest.mark.ruby

RESCHEDULE = """
[Sidekiq::ScheduledSet, Sidekiq::RetrySet].each do |set|
  set.new.to_a.each { |job| job.reschedule(5) }
end
"""


def test_reschedule_moves_every_job(app, redis, ruby):
    @app.job(name="fails")
    def fails(number, path="a/b"):
        raise ValueError('a/b "é"\n')

    for number in range(100):
        fails.using(delay=3600, expires=7200, keep_result=60 if number % 2 else None).enqueue(
            number
        )
    make_due(redis, "schedule")
    run_burst(app)
    for number in range(200):
        fails.using(delay=3600, expires=7200, meta={"path": "a/b"}).enqueue(number, path="c/d")
    ruby(RESCHEDULE + "; nil")
    counts = {key: (redis.zcard(key), redis.zcount(key, 4, 6)) for key in ("schedule", "retry")}
    assert counts == {"schedule": (200, 200), "retry": (100, 100)}
