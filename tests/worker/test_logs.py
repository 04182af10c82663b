import json
import logging
import re

import pytest

import sidework
from tests.support.workers import run_burst

JOBS = """
import logging
log = logging.getLogger("shop")

@app.job
def pay(password):
    log.info("paying", extra={"order": 7})

@app.job
async def refund(password):
    log.warning("refunding\\nsecond line \\x1b[31m \\udc80 é")
    raise ValueError("no luck")
"""


def run(project, *flags, setup="", env=None):
    project.write("import logging.config\n" + setup + JOBS, load=False)
    ids = [sidework.App().push(name, ["hunter2"]).id for name in ("jobs.pay", "jobs.refund")]
    output = project.burst(*flags, env=env).output
    assert "hunter2" not in output
    return output, *ids


def test_text_has_one_line_for_each_end_and_names_the_job_on_its_own_lines(project):
    output, paid, refunded = run(project, env={"PYTHONIOENCODING": "ascii"})
    start = r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z "
    for line in [
        rf"INFO pid=\d+ job=jobs.pay jid={paid} shop: paying$",
        rf"INFO pid=\d+ sidework.job: done job=jobs.pay jid={paid} elapsed=[\d.]+$",
        rf"WARNING pid=\d+ job=jobs.refund jid={refunded} shop: refunding\n"
        r"    second line \\x1b\[31m \\udc80 \\xe9$",
        rf"WARNING pid=\d+ sidework.job: failed job=jobs.refund jid={refunded} "
        r".* ValueError: no luck\n    .*in refund",
    ]:
        assert len(re.findall(start + line, output)) == 1, line
    assert output.count(paid) == output.count(refunded) == 2


def test_json_has_one_object_on_every_line(project):
    output, paid, refunded = run(project, "--log-format", "json")
    lines = [json.loads(line) for line in output.splitlines()]
    paying, done = (line for line in lines if line.get("jid") == paid)
    refunding, failed = (line for line in lines if line.get("jid") == refunded)
    assert (
        paying.items() >= {"msg": "paying", "job": "jobs.pay", "order": 7, "level": "INFO"}.items()
    )
    assert done["outcome"] == "done" and isinstance(done["elapsed"], float)
    assert refunding["msg"].startswith("refunding") and isinstance(refunding["pid"], int)
    assert (
        failed.items()
        >= {"outcome": "failed", "error_class": "ValueError", "error_message": "no luck"}.items()
    )
    assert "in refund" in failed["traceback"][0]


def test_the_level_flag_silences_successes(project):
    output, paid, refunded = run(project, "--log-level", "warning")
    assert (output.count(paid), output.count(refunded)) == (0, 2)


def test_the_apps_own_handlers_get_each_line_once_with_the_job(project):
    config = {
        "version": 1,
        "formatters": {"own": {"format": "OWN %(sidework_job)s %(sidework_id)s %(name)s"}},
        "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
        "root": {"level": "INFO", "handlers": ["own"]},
    }
    output, paid, _ = run(project, setup=f"logging.config.dictConfig({config})")
    lines = [line for line in output.splitlines() if paid in line]
    assert lines == [f"OWN jobs.pay {paid} shop", f"OWN jobs.pay {paid} sidework.job"]


@pytest.mark.parametrize(
    "setup",
    [
        "logging.setLogRecordFactory("
        "lambda *a, **k: logging.LogRecord(*a[:4], f'seen {a[4]}', *a[5:], **k))",
        "logging.getLogger('sidework.job').addFilter("
        "lambda r: not setattr(r, 'msg', f'seen {r.msg}'))",
        "logging.Logger.callHandlers = lambda logger, record: print('seen', record.getMessage())",
    ],
    ids=["factory", "filter", "patch"],
)
def test_whatever_reads_records_gets_one_for_each_job(project, setup):
    output, paid, _ = run(project, setup=f"if 'pytest' not in sys.modules: {setup}")
    assert f"seen done job=jobs.pay jid={paid}" in output


def test_the_apps_own_level_stands(project):
    output, paid, refunded = run(project, setup="logging.basicConfig(level='WARNING')")
    assert (output.count(paid), output.count(refunded)) == (0, 1)


def test_a_logger_with_a_handler_of_its_own_is_not_printed_twice(project):
    output, paid, _ = run(
        project, setup="logging.getLogger('shop').addHandler(logging.StreamHandler())"
    )
    assert output.count("paying") == 1
    assert output.count(f"done job=jobs.pay jid={paid}") == 1


def test_every_outcome_has_its_line_and_none_has_arguments(app, redis, caplog):
    caplog.set_level(logging.INFO)

    @app.job(name="job", retry=0)
    def job(error: str, number: int = 0):
        raise {"snooze": sidework.Snooze(60), "die": ValueError()}[error]

    job.enqueue("snooze")
    job.enqueue("die")
    app.push("job", ["hunter2", "hunter2"])
    app.push("other", ["hunter2"])
    redis.lpush("queue:default", '{"class":"job","args":["hunter2"],"expires_at":1.0}', "hunter2")
    run_burst(app, concurrency=1)
    lines = [
        (record.outcome, record.levelname)
        for record in caplog.records
        if record.name == "sidework.job"
    ]
    unknown = ("unknown", "WARNING")
    assert lines == [("snoozed", "INFO"), ("dead", "ERROR"), unknown, unknown, ("expired", "INFO")]
    assert "7 bytes in the queue default are not a valid job" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("name", ["job", "unknown\njob"])
def test_text_from_redis_cannot_forge_a_line(app, redis, caplog, name):
    caplog.set_level(logging.INFO)
    app.job(lambda: None, name="job")
    redis.lpush(
        "queue:default", json.dumps({"class": name, "args": [], "jid": "1\nERROR forged %s"})
    )
    run_burst(app)
    (line,) = (record.getMessage() for record in caplog.records if record.name == "sidework.job")
    assert "forged %s" in line and "\n" not in line


def test_a_handler_that_raises_changes_no_jobs_outcome(app, redis, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(logging.getLogger("sidework.job"), "filters", [lambda record: 1 / 0])
    app.job(lambda divisor: 1 / divisor, name="job").enqueue_many([(0,), (1,)])
    run_burst(app, concurrency=1)
    assert (redis.zcard("retry"), redis.get("stat:processed")) == (1, "2")


def test_a_timeout_ends_a_job_that_is_logging(project):
    source = """
    import logging

    class Slow:
        def __str__(self):
            while True:
                time.sleep(0.01)

    @app.job(timeout=0.05, retry=0)
    def talk():
        logging.getLogger("shop").info("%s", Slow())
        record("went on")
    """
    project.write(source).talk.enqueue()
    output = project.burst().output
    assert "JobTimeout" in output and "Logging error" not in output
    assert not project.events("went on")
