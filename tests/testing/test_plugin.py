import asyncio
import os
import sys

import pytest

import sidework
from sidework.testing import Jobs, Server
from tests.support import connect

USERS_TESTS = """
import sys
import pytest

def test_nothing_is_imported_until_a_fixture_is_used():
    loaded = {name for name in sys.modules if name.startswith(("sidework", "msgspec", "hiredis"))}
    assert loaded == {
        "sidework", "sidework.pytest_plugin", "sidework.core", "sidework.core.version"
    }

class TestWithARecorderEverywhere:
    @pytest.fixture(autouse=True)
    def recorded(self, sidework_jobs): ...

    @pytest.mark.parametrize("again", [1, 2])
    def test_each_test_starts_empty(self, sidework_jobs, again):
        from jobs import double
        double.enqueue(2)
        assert [each.result for each in sidework_jobs.drain()] == [4]

    @pytest.mark.sidework_worker(queues=["special"])
    def test_a_real_worker_wins(self, sidework_worker):
        from jobs import double
        assert double.using(queue="special").enqueue(2).result(15) == 4
"""


def test_a_project_needs_only_the_setting(project, redis):
    project.write("@app.job(keep_result=60)\ndef double(x: int): return 2 * x", load=False)
    (project.path / "test_it.py").write_text(USERS_TESTS)
    (project.path / "pytest.ini").write_text(
        "[pytest]\nsidework_app = jobs:app\naddopts = --strict-markers"
    )
    run = project.spawn(sys.executable, "-m", "pytest")
    assert (run.wait(60), "4 passed" in run.output) == (0, True), run.output
    assert redis.dbsize() == 0  # The app's own server.


def test_a_project_that_names_no_app_is_told_how(project):
    (project.path / "test_it.py").write_text("def test_it(sidework_jobs): ...")
    run = project.spawn(sys.executable, "-m", "pytest")
    assert (run.wait(60), 'set sidework_app = "myproject.jobs:app"' in run.output) == (1, True), (
        run.output
    )


def test_the_server_fixture_is_what_the_app_and_subprocesses_use(app, sidework_server):
    @app.job
    async def note_loop():
        loops.append(asyncio.get_running_loop())

    async def main():
        loops.append(asyncio.get_running_loop())
        await sidework_server.adrain()

    loops = []
    note_loop.enqueue()
    with connect(os.environ["REDIS_URL"]) as redis:
        assert redis.llen("queue:default") == 1
    asyncio.run(main())
    assert loops[0] is loops[1]


def test_a_recorder_beside_a_real_server_says_that_it_records_nothing(
    sidework_jobs, sidework_server
):
    with pytest.raises(AttributeError, match="real server"):
        sidework_jobs.assert_not_enqueued()


def test_admin_follows_the_app_to_a_real_server_and_says_when_it_has_none(app):
    admin = app.admin
    with Server(app):
        app.push("work")
        assert admin.stats().enqueued == 1
    with Jobs(app), pytest.raises(sidework.Error, match="needs a real Redis"):
        admin.stats()


@pytest.mark.parametrize(
    "url", ["redis+cluster://127.0.0.1:{}", "redis+sentinel://127.0.0.1:{}/main/0"]
)
@pytest.mark.parametrize("place", [Jobs, Server])
def test_an_app_on_any_topology_is_kept_away_from_it(server, redis, url, place):
    app, connections = (
        sidework.App(url.format(server.port)),
        redis.info("stats")["total_connections_received"],
    )
    double = app.job(lambda x: 2 * x, name="double", keep_result=60, unique=True)
    with place(app) as there:
        handle = double.enqueue(2)
        there.drain()
        assert handle.result(0) == 4
    assert redis.info("stats")["total_connections_received"] == connections
