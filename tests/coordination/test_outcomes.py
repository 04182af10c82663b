"""Every feature, and every pair of features, against every way in which a job ends.

No job may get stuck or run twice, and no key may be left behind.
"""

from pathlib import Path

import pytest

from sidework import GiveUp, Snooze
from sidework.storage.features import orphans
from tests.coordination.matrix import ALL_COMBINATIONS, LARGEST_COMBINATIONS, FeatureMatrix
from tests.support import wait_until

IN_A_PROCESS = """
sys.path.append({root!r})
from tests.coordination.matrix import ALL_COMBINATIONS, LARGEST_COMBINATIONS, FeatureCase
from tests.coordination.harness import CoordinationHarness

async def act(case):
    record("began")
    hold()
    if {poison}:
        os.kill(os.getpid(), signal.SIGKILL)

harness = CoordinationHarness(app, None, is_async=False)
for features in LARGEST_COMBINATIONS if {poison} else ALL_COMBINATIONS:
    FeatureCase(harness, features, act)
"""


@pytest.fixture
def matrix(harness):
    return FeatureMatrix(harness)


def raising(error):
    async def act():
        raise error

    return act


def start_process(project, poison):
    project.write(
        IN_A_PROCESS.format(root=str(Path(__file__).parents[2]), poison=poison), load=False
    )
    return project.start("-q", "subject", "-c", len(ALL_COMBINATIONS))


@pytest.mark.parametrize(
    "act", [None, raising(ValueError), raising(Snooze(0.01))], ids=["at once", "retry", "snooze"]
)
def test_success(matrix, act):
    matrix.define(act).run_with_rivals().release_subjects().assert_outcome(succeeded=True)


def test_timeout(matrix, harness):
    async def overrun():
        while True:
            await harness.sleep(0.05)

    harness.release("rivals")
    matrix.define(
        overrun, timeout=0.3
    ).release_subjects().enqueue().start_worker().enqueue_rivals().assert_outcome(succeeded=True)


@pytest.mark.parametrize("then", ["revived", "rescheduled", "deleted", "trimmed"])
def test_death(matrix, harness, then):
    dead = (
        matrix.define(raising(GiveUp("no")))
        .run_with_rivals()
        .release_subjects()
        .wait_for_state("dead")
    )
    harness.wait_until_seen(*(f"{case.name} rival" for case in matrix.cases))
    assert not harness.redis.exists("sidework:locks")
    if then == "revived":
        assert dead.retry().refused == 0
    elif then == "rescheduled":
        assert dead.reschedule(delay=0.01).refused == 0
    elif then == "deleted":
        dead.delete()
    else:
        harness.redis.zadd("dead", dict.fromkeys(harness.redis.zrange("dead", 0, -1), 1))
    matrix.assert_outcome(succeeded=then in ("revived", "rescheduled"), died=True)


@pytest.mark.parametrize("then", ["resumed", "cleared", "cancelled", "killed"])
def test_shutdown(matrix, app, then):
    matrix.define().run_with_rivals().worker.stop()
    queued = matrix.wait_for_state("queued")
    assert not any(case.recorded() for case in matrix.cases if "concurrency" in case.features), (
        "they keep their places"
    )
    if then == "resumed":
        matrix.release_subjects().start_worker()
    elif then == "cleared":
        app.admin.clear("subject")
    elif then == "cancelled":
        matrix.cancel_all("queued")
    else:
        queued.kill()
        matrix.wait_for_state("dead").delete()
    matrix.assert_outcome(succeeded=then == "resumed", died=then == "killed")


def test_cancel_while_running(matrix):
    matrix.define().run_with_rivals().cancel_all("running")
    matrix.assert_outcome(succeeded=False)


@pytest.mark.parametrize("by", ["cancel", "delete"])
@pytest.mark.parametrize("state", ["queued", "scheduled", "retry", "waiting"])
def test_removal(sync_harness, state, by):
    matrix = FeatureMatrix(sync_harness)
    if state == "queued":
        matrix.define().enqueue().enqueue_rivals()
    elif state == "waiting":
        matrix.define(
            combinations=[each for each in ALL_COMBINATIONS if "concurrency" in each]
        ).enqueue_rivals()
        sync_harness.wait_for_counts(running=len(matrix.cases))
        matrix.enqueue().start_worker()
    else:
        error = ValueError if state == "retry" else Snooze(600)
        matrix.define(
            raising(error), backoff=lambda attempt, error: 600
        ).run_with_rivals().release_subjects()
    matrix.cancel_all(state) if by == "cancel" else matrix.wait_for_state(state).delete()
    matrix.assert_outcome(succeeded=False)


def test_expiry(matrix):
    matrix.define().enqueue(expires=1e-6).start_worker().enqueue_rivals().assert_outcome(
        succeeded=False
    )


def test_a_killed_worker(sync_harness, project):
    matrix = FeatureMatrix(sync_harness).define().enqueue()
    command = start_process(project, poison=False)
    project.wait_for("began", len(ALL_COMBINATIONS))
    matrix.make_rivals_wait()
    command.workers()[0].kill()
    project.wait_for("began", 2 * len(ALL_COMBINATIONS))
    project.release()
    wait_until(lambda: not sync_harness.redis.exists("sidework:tied"))
    command.stop()
    matrix.assert_outcome(succeeded=True)


def test_poison(sync_harness, project):
    matrix = FeatureMatrix(sync_harness).define(combinations=LARGEST_COMBINATIONS).enqueue()
    command = start_process(project, poison=True)
    matrix.make_rivals_wait()
    project.release()
    matrix.wait_for_state("dead").delete()
    command.stop()
    matrix.assert_outcome(succeeded=False, died=True)


@pytest.mark.parametrize("key", ["queue:subject", "sidework:waiting"])
def test_removal_by_another_client(sync_harness, monkeypatch, key):
    monkeypatch.setattr(orphans, "PAUSE", 0.1)
    matrix = FeatureMatrix(sync_harness)
    if key == "queue:subject":
        matrix.define().run_with_rivals().worker.stop()
        matrix.wait_for_state("queued")
    else:
        matrix.define(
            combinations=[each for each in ALL_COMBINATIONS if "concurrency" in each]
        ).enqueue_rivals()
        sync_harness.wait_for_counts(running=len(matrix.cases))
        matrix.enqueue().start_worker().wait_for_state("waiting")
    sync_harness.redis.delete(key)
    matrix.assert_outcome(succeeded=False)
