from sidework import Rate
from tests.moves.hand import Hand


def test_a_job_that_is_given_back_does_not_use_up_a_rate(app):
    job = app.job(name="job", limit=Rate(2, per=3600))(lambda: None)
    hand = Hand(app, "worker")
    job.enqueue_many([()] * 3)
    for _ in range(3):
        hand.held = hand.exchange(dict.fromkeys(hand.held, "unstarted"), want=3)
        assert len(hand.held) == 2
    assert hand.exchange(dict.fromkeys(hand.held, "succeeded"), want=3) == {}
    assert app.admin.stats().states["waiting"] == 1
    hand.close()
