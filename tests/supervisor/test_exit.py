"""What happens between a worker's last acknowledgement and the end of its process."""

import pytest

from tests.supervisor.sample_app import write_jobs_with
from tests.support import leftovers
from tests.support.payloads import payloads_in

OUTLIVES = """
import atexit, subprocess

@app.job(timeout=0.1, retry=0)
def in_subprocess():
    record("began")
    subprocess.run(["sleep", "20"])

@app.job(timeout=0.1, retry=0)
def in_call():
    record("began")
    os.read(pipe[0], 1)

pipe = os.pipe()
app.on("dead")(lambda job, error: record("dead"))

if "pytest" not in sys.modules:
    @atexit.register
    def let_the_job_end():
        os.write(pipe[1], b"x")
        time.sleep(0.2)
"""


@pytest.mark.parametrize("name", ["in_subprocess", "in_call"])
def test_a_stuck_job_that_ends_as_its_worker_exits_runs_once_and_dies_once(project, redis, name):
    getattr(write_jobs_with(project, OUTLIVES), name).enqueue()
    output = project.burst().output
    assert (len(project.events("began")), len(project.events("dead"))) == (1, 1)
    assert output.count(f"dead job=jobs.{name}") == 1
    assert payloads_in(redis, "dead")[0]["error_class"] == "sidework.JobTimeout"
    assert leftovers(redis) == ["dead"]


def test_exit_handlers_get_the_rest_of_the_shutdown_time(project):
    source = """
    import logging

    class Slow(logging.Handler):
        lines = []

        def emit(self, record):
            self.lines.append(record.getMessage())

        def flush(self):
            time.sleep(1.3)
            record("sent", self.lines[-1])

    logging.basicConfig(level="INFO", handlers=[Slow()])
    """
    write_jobs_with(project, source, load=False)
    assert project.start().wait_ready().stop() == 0
    assert project.values("sent") == ["Stopped"]


def test_an_exit_handler_that_is_cut_off_is_logged(project):
    write_jobs_with(project, "import atexit\natexit.register(hold, 'never')", load=False)
    pool = project.start("-t", 0.1).wait_ready()
    assert pool.stop() == 0
    assert "exit handlers have not finished" in pool.output


def test_a_job_whose_hook_outlasts_the_shutdown_is_dead_and_not_requeued(project, redis):
    source = """
    def hang(job, error):
        record("hung")
        hold("never")

    @app.job(retry=0)
    def plain():
        raise ValueError

    @app.job(retry=0)
    async def on_loop():
        raise ValueError

    @app.job(retry=0)
    def hangs_twice():
        raise ValueError

    for each in (plain, on_loop, hangs_twice, hangs_twice):
        each.on_dead(hang)
    app.on("dead")(lambda job, error: record("dead", job.name))
    """
    jobs = write_jobs_with(project, source)
    jobs.plain.enqueue(), jobs.on_loop.enqueue(), jobs.hangs_twice.enqueue()
    pool = project.start("-t", 0.1)
    project.wait_for("hung", 3)
    assert pool.stop() == 0
    assert (redis.zcard("dead"), leftovers(redis)) == (3, ["dead"])
    assert sorted(project.values("dead")) == ["jobs.on_loop", "jobs.plain"]
