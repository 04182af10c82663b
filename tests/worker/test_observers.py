"""An observer of finished runs needs only its class and an entry in the list."""

from sidework import Worker
from sidework.worker import fetcher, observers


class StateLog:
    """Appends the final state of each run to a list in Redis."""

    def __init__(self):
        self.states = []

    def record(self, runs):
        self.states += [run.move.state if run.move else "succeeded" for run in runs]

    def flush_if_due(self, session):
        pass

    def flush(self, session):
        session.write([("RPUSH", "states", state) for state in self.states])


def test_an_observer_sees_each_run_once_and_stores_at_the_end(app, redis, monkeypatch):
    def with_state_log():
        return [*observers.create_observers(), StateLog()]

    monkeypatch.setattr(fetcher, "create_observers", with_state_log)
    invert = app.job(lambda number: 1 / number, name="invert", retry=0)
    invert.enqueue_many((number,) for number in range(3))
    Worker(app, burst=True).run()
    assert sorted(redis.lrange("states", 0, -1)) == ["dead", "succeeded", "succeeded"]
    assert redis.hget("sidework:metrics", "invert|f") == "1"
