import asyncio
import json
import re
import sys
from pathlib import Path

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import sidework
from sidework import Worker
from sidework.contrib.otel import instrument
from tests.support import wait_until


class Tracing:
    def __init__(self):
        self._exporter, self.provider = (
            InMemorySpanExporter(),
            TracerProvider(shutdown_on_exit=False),
        )
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def __call__(self, name):
        return [span for span in self._exporter.get_finished_spans() if span.name == name]


@pytest.fixture
def spans(caplog):
    yield Tracing()
    assert [
        record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")
    ] == []


@pytest.fixture
def traced(app, spans):
    instrument(app, tracer_provider=spans.provider)
    return app


def linked(span):
    return [link.context.span_id for link in span.links]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_trace_goes_from_the_request_through_the_queue_into_the_job(traced, spans, mode):
    def work() -> None:
        with spans.span("query", attributes={"tenant": baggage.get_baggage("tenant")}):
            pass

    async def awork() -> None:
        await asyncio.sleep(0)
        work()

    job = traced.job(work if mode == "sync" else awork, name="work", queue="mail")
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with spans.span("request"):
        handle = job.enqueue() if mode == "sync" else asyncio.run(job.aenqueue())
    context.detach(token)
    Worker(traced, burst=True).run()

    (request,), (send,), (process,), (query,) = map(
        spans, ("request", "send mail", "process mail", "query")
    )
    for parent, child in ((request, send), (send, process), (process, query)):
        assert (child.context.trace_id, child.parent.span_id) == (
            request.context.trace_id,
            parent.context.span_id,
        )
    assert (send.kind, process.kind, linked(process)) == (
        SpanKind.PRODUCER,
        SpanKind.CONSUMER,
        [send.context.span_id],
    )
    assert query.attributes["tenant"] == "acme"
    for span, operation, more in (
        (send, "send", {}),
        (process, "process", {"sidework.job.attempt": 1}),
    ):
        assert dict(span.attributes) == {
            "messaging.system": "sidework",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": "mail",
            "messaging.message.id": handle.id,
            "sidework.job.name": "work",
            **more,
        }


def test_every_attempt_is_in_the_trace_and_links_to_the_one_before_and_a_snooze_is_no_error(
    traced, spans
):
    endings = [KeyError("no"), sidework.Snooze(0.01)]

    @traced.job(backoff=lambda attempt, error: 0.01)
    def flaky() -> None:
        if endings:
            raise endings.pop(0)

    flaky.enqueue()
    with Worker(traced):
        wait_until(lambda: len(spans("process default")) == 3)

    (send,), (first, second, third) = spans("send default"), spans("process default")
    assert {span.parent.span_id for span in (first, second, third)} == {send.context.span_id}
    assert [linked(span)[1:] for span in (first, second, third)] == [
        [],
        [first.context.span_id],
        [second.context.span_id],
    ]
    assert [span.status.status_code for span in (first, second, third)] == [
        StatusCode.ERROR,
        *[StatusCode.UNSET] * 2,
    ]
    assert (first.attributes["error.type"], first.events[0].name) == ("KeyError", "exception")
    assert third.attributes["sidework.job.attempt"] == 2


def test_jobs_enqueued_in_bulk_have_spans_side_by_side(traced, spans):
    job = traced.job(lambda n: None, name="job")
    with spans.span("request") as request:
        job.enqueue_many((n,) for n in range(5))
    Worker(traced, burst=True).run()

    sends = {span.attributes["messaging.message.id"]: span for span in spans("send default")}
    assert [span.parent.span_id for span in sends.values()] == [request.context.span_id] * 5
    parents = {
        span.attributes["messaging.message.id"]: span.parent.span_id
        for span in spans("process default")
    }
    assert parents == {id: span.context.span_id for id, span in sends.items()}


def test_with_new_trace_an_attempt_only_links_to_its_enqueue(app, spans):
    instrument(app, tracer_provider=spans.provider, new_trace=True)
    app.job(lambda: None, name="job").enqueue()
    Worker(app, burst=True).run()

    (send,), (process,) = spans("send default"), spans("process default")
    assert (process.parent, linked(process)) == (None, [send.context.span_id])


def test_a_job_with_no_usable_context_starts_a_trace_and_not_within_the_workers(
    traced, spans, redis
):
    traced.job(lambda: None, name="job")
    metas = [
        {},
        {"otel": 7, "otel_attempt": [1]},
        {"otel": {"traceparent": 7}},
        {"otel": {"traceparent": "x"}},
    ]
    redis.lpush(
        "queue:default", *(json.dumps({"class": "job", "args": [], "meta": meta}) for meta in metas)
    )
    with spans.span("whoever starts the worker"):
        Worker(traced, burst=True).run()
    assert [(span.parent, span.status.is_ok) for span in spans("process default")] == [
        (None, True)
    ] * 4


def test_the_span_names_the_queue_that_other_middleware_chose(traced, spans):
    @traced.around_enqueue
    def reroute(job):
        job.queue = "elsewhere"
        yield

    traced.push("job")
    assert spans("send elsewhere")[0].attributes["messaging.destination.name"] == "elsewhere"


def test_an_enqueue_that_fails_is_an_error(spans):
    instrument(app := sidework.App(redis_timeout=0.1), tracer_provider=spans.provider)
    with pytest.raises(sidework.Unavailable):
        app.push("job")
    assert spans("send default")[0].status.status_code == StatusCode.ERROR


def test_instrumenting_twice_is_refused(traced):
    with pytest.raises(sidework.ArgumentError, match="already"):
        instrument(traced)


def test_the_manuals_sentry_recipe_reports_a_failure_once_with_its_job(project):
    page = Path(__file__).parents[1] / "docs" / "monitoring.md"
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
    keep = (
        "before_send=lambda event, hint: "
        "record('event', [event['tags']['job'], event['tags']['attempt']]), "
    )
    project.write(code.replace("sentry_sdk.init(", f"sentry_sdk.init({keep}"), load=False)
    assert project.spawn(sys.executable, "jobs.py").wait(60) == 0
    assert [(name, int(attempt)) for name, attempt in project.values("event")] == [
        ("jobs.charge", 1)
    ]


def test_the_manuals_sentry_recipe_masks_secrets(project):
    page = Path(__file__).parents[1] / "docs" / "monitoring.md"
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
    text = "event['exception']['values'][0]['value']"
    keep = f"before_send=lambda event, hint: record('text', {text}), "
    code = code.replace('"no answer"', '"no answer from postgres://ann:hunter2@db"')
    project.write(code.replace("sentry_sdk.init(", f"sentry_sdk.init({keep}"), load=False)
    assert project.spawn(sys.executable, "jobs.py").wait(60) == 0
    assert project.values("text") == ["no answer from postgres://ann:***@db"]
