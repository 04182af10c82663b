"""Every feature, and every pair of features, against every way in which a job ends.

No job may get stuck or run twice, and no key may be left behind.
"""

from pathlib import Path

import pytest

from sidework import GiveUp, Snooze
from sidework.storage.features import orphans
from tests.coordination.grid import ALL, FULL, Grid
from tests.support import wait_until

IN_A_PROCESS = """
sys.path.append({root!r})
from tests.coordination.grid import ALL, FULL, Case
from tests.coordination.rig import Rig

async def act(case):
    record("began")
    hold()
    if {poison}:
        os.kill(os.getpid(), signal.SIGKILL)

rig = Rig(app, None, is_async=False)
for features in FULL if {poison} else ALL:
    Case(rig, features, act)
"""


@pytest.fixture
def grid(rig):
    return Grid(rig)


def raising(error):
    async def act():
        raise error

    return act


def start_process(project, poison):
    project.write(
        IN_A_PROCESS.format(root=str(Path(__file__).parents[2]), poison=poison), load=False
    )
    return project.start("-q", "subject", "-c", len(ALL))


@pytest.mark.parametrize(
    "act", [None, raising(ValueError), raising(Snooze(0.01))], ids=["at once", "retry", "snooze"]
)
def test_success(grid, act):
    grid.define(act).start().go().check(succeeded=True)


def test_timeout(grid, rig):
    async def overrun():
        while True:
            await rig.pause(0.05)

    rig.release("rivals")
    grid.define(overrun, timeout=0.3).go().enqueue().work().add_rivals().check(succeeded=True)


@pytest.mark.parametrize("then", ["revived", "rescheduled", "deleted", "trimmed"])
def test_death(grid, rig, then):
    dead = grid.define(raising(GiveUp("no"))).start().go().all_in("dead")
    rig.saw(*(f"{case.name} rival" for case in grid.cases))
    assert not rig.redis.exists("sidework:locks")
    if then == "revived":
        assert dead.retry().refused == 0
    elif then == "rescheduled":
        assert dead.reschedule(delay=0.01).refused == 0
    elif then == "deleted":
        dead.delete()
    else:
        rig.redis.zadd("dead", dict.fromkeys(rig.redis.zrange("dead", 0, -1), 1))
    grid.check(succeeded=then in ("revived", "rescheduled"), died=True)


@pytest.mark.parametrize("then", ["resumed", "cleared", "cancelled", "killed"])
def test_shutdown(grid, app, then):
    grid.define().start().worker.stop()
    queued = grid.all_in("queued")
    assert not any(case.noted() for case in grid.cases if "concurrency" in case.features), (
        "they keep their places"
    )
    if then == "resumed":
        grid.go().work()
    elif then == "cleared":
        app.admin.clear("subject")
    elif then == "cancelled":
        grid.cancel("queued")
    else:
        queued.kill()
        grid.all_in("dead").delete()
    grid.check(succeeded=then == "resumed", died=then == "killed")


def test_cancel_while_running(grid):
    grid.define().start().cancel("running")
    grid.check(succeeded=False)


@pytest.mark.parametrize("by", ["cancel", "delete"])
@pytest.mark.parametrize("state", ["queued", "scheduled", "retry", "waiting"])
def test_removal(sync, state, by):
    grid = Grid(sync)
    if state == "queued":
        grid.define().enqueue().add_rivals()
    elif state == "waiting":
        grid.define(grid=[each for each in ALL if "concurrency" in each]).add_rivals()
        sync.until(running=len(grid.cases))
        grid.enqueue().work()
    else:
        error = ValueError if state == "retry" else Snooze(600)
        grid.define(raising(error), backoff=lambda attempt, error: 600).start().go()
    grid.cancel(state) if by == "cancel" else grid.all_in(state).delete()
    grid.check(succeeded=False)


def test_expiry(grid):
    grid.define().enqueue(expires=1e-6).work().add_rivals().check(succeeded=False)


def test_a_killed_worker(sync, project):
    grid = Grid(sync).define().enqueue()
    command = start_process(project, poison=False)
    project.wait_for("began", len(ALL))
    grid.contend()
    command.workers()[0].kill()
    project.wait_for("began", 2 * len(ALL))
    project.release()
    wait_until(lambda: not sync.redis.exists("sidework:tied"))
    command.stop()
    grid.check(succeeded=True)


def test_poison(sync, project):
    grid = Grid(sync).define(grid=FULL).enqueue()
    command = start_process(project, poison=True)
    grid.contend()
    project.release()
    grid.all_in("dead").delete()
    command.stop()
    grid.check(succeeded=False, died=True)


@pytest.mark.parametrize("key", ["queue:subject", "sidework:waiting"])
def test_removal_by_a_foreign_hand(sync, monkeypatch, key):
    monkeypatch.setattr(orphans, "PAUSE", 0.1)
    grid = Grid(sync)
    if key == "queue:subject":
        grid.define().start().worker.stop()
        grid.all_in("queued")
    else:
        grid.define(grid=[each for each in ALL if "concurrency" in each]).add_rivals()
        sync.until(running=len(grid.cases))
        grid.enqueue().work().all_in("waiting")
    sync.redis.delete(key)
    grid.check(succeeded=False)
