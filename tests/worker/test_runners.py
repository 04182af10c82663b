"""The pool hands each job to the runner that its definition has chosen."""

import sidework
from sidework.worker import pool
from sidework.worker.runners.thread import ThreadRunner
from tests.support import wait_until


def test_a_new_kind_of_runner_needs_only_its_class_and_an_entry_in_the_list(app, monkeypatch):
    asked, started, ran = [], [], []

    class SpecialRunner(ThreadRunner):
        def accepts(self, job):
            asked.append(job.name)
            return job.name == "special"

        def start(self, run):
            started.append(run.job.name)
            super().start(run)

    async def record(number):
        ran.append(number)

    monkeypatch.setattr(pool, "KINDS", (SpecialRunner, *pool.KINDS))
    jobs = [
        app.job(lambda number: ran.append(number), name="special"),
        app.job(lambda number: ran.append(number), name="sync"),
        app.job(record, name="async"),
    ]
    for number in range(9):
        jobs[number % 3].enqueue(number)
    sidework.Worker(app, concurrency=1, burst=True).run()

    assert ran == list(range(9))
    assert asked == ["special", "sync", "async"]
    assert started == ["special"] * 3


def test_a_job_that_is_defined_after_the_start_gets_a_runner(app):
    ran = []
    with sidework.Worker(app):

        @app.job
        async def late():
            ran.append("late")

        late.enqueue()
        wait_until(lambda: ran)
    assert ran == ["late"]
