"""The log masks the secrets in an error's text that the dashboard masks."""

import logging

import pytest

import sidework
from tests.support.payloads import payloads_in
from tests.support.workers import define_job, run_burst

JOBS = """
import logging

@app.job(retry=1, backoff=lambda attempt, error: 0)
def connect(user, password, options):
    try:
        try:
            raise OSError("postgres://ann:literal-word@db is away")
        except OSError as cause:
            error = ValueError(f"{user} may not use {password!r} or {options['api_key'][:9]}")
            error.add_note(f"tried {password}")
            raise ExceptionGroup(f"all of {password}", [error]) from cause
    except Exception as group:
        logging.getLogger("shop").exception("Giving up: %s", group)
        raise

@app.on("error")
def report(job, error):
    raise KeyError(job.args[1])

@app.on("shutdown")
def close():
    raise OSError("redis://:literal-word@cache is away")
"""


@pytest.mark.parametrize(
    ("setup", "style"),
    [("", "text"), ("", "json"), ("import logging; logging.basicConfig()", "text")],
)
def test_no_line_has_a_secret(project, setup, style):
    project.write(setup + JOBS, load=False)
    sidework.App().push("jobs.connect", ["ann", "hunter2", {"api_key": "sk-9f8e7d6c5b4a"}])
    output = project.burst("--log-format", style).output
    for secret in ("hunter2", "sk-9f8e", "literal-word"):
        assert secret not in output
    for kept in ("ann may not use '***' or ***", "postgres://ann:***@db", "KeyError", "in connect"):
        assert kept in output
    assert "Logging error" not in output


STRUCTLOG = """
import logging, structlog
from structlog.processors import JSONRenderer, format_exc_info
from structlog.stdlib import LoggerFactory, ProcessorFormatter

chain = [%s ProcessorFormatter.wrap_for_formatter]
structlog.configure(processors=chain, logger_factory=LoggerFactory())
handler = logging.StreamHandler()
final = [ProcessorFormatter.remove_processors_meta, format_exc_info, JSONRenderer()]
handler.setFormatter(ProcessorFormatter(processors=final))
logging.getLogger("shop").addHandler(handler)

@app.job
def pay(api_key):
    try:
        raise ValueError(f"refused {api_key}")
    except ValueError as error:
        log = structlog.get_logger("shop")
        log.exception("implied")
        log.error("passed", exc_info=error)
        log.error("field", error=error)
"""


@pytest.mark.parametrize("processor", ["", "format_exc_info,"])
def test_errors_in_structlogs_events_are_masked(project, processor):
    project.write(STRUCTLOG % processor, load=False)
    sidework.App().push("jobs.pay", ["hunter2"])
    output = project.burst().output
    assert "hunter2" not in output
    assert output.count("refused ***") == 3


def test_only_the_log_gets_a_masked_copy(app, redis, caplog, mode):
    errors = []

    def body(*, token):
        raise LookupError(f"no {token}" if token else "nothing")

    app.on("error")(lambda job, error: errors.append(error))
    job = define_job(app, mode, body, retry=0)
    job.enqueue(token="abcdef123")
    job.enqueue(token="")
    run_burst(app, concurrency=1)
    masked, plain = (each.exc_info[1] for each in caplog.records if each.levelno == logging.ERROR)
    assert repr(masked) == "LookupError('no ***')" and plain is errors[1]
    assert str(errors[0]) == payloads_in(redis, "dead")[0]["error_message"] == "no abcdef123"


def test_errors_are_masked_in_any_form_of_record(app, redis, caplog):
    log, group = logging.getLogger("shop"), ExceptionGroup("many", list(map(KeyError, range(60))))

    @app.job(name="charge", retry=0)
    def charge(token):
        log.error("no error", exc_info=())
        log.error("no secret", exc_info=group)
        log.error("%(step)s: %(error)s", {"step": "pay", "error": ValueError(token)})
        raise ValueError("x" * 20_000 + token)

    charge.enqueue("abcdef123")
    run_burst(app)
    assert "abcdef123" not in caplog.text and "pay: ***" in caplog.text
    assert [each.exc_info[1] for each in caplog.records if each.msg == "no secret"] == [group]
