"""OpenTelemetry spans for each enqueue and each attempt, by the messaging conventions. It needs the `otel` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..app import App
from ..context import Context
from ..core.errors import ArgumentError, extra
from ..core.logs.masking import masked_error
from ..core.run import CURRENT
from ..core.snooze import Snooze
from ..core.tracebacks import class_name
from ..core.version import VERSION
from ..enqueue.outgoing import Outgoing

with extra("otel", "sidework.contrib.otel"):
    from opentelemetry import context, propagate, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# Keys of `meta`: the context of the enqueue, and that of the attempt before.
_SENT, _TRIED = "otel", "otel_attempt"
_W3C = TraceContextTextMapPropagator()


__all__ = ["instrument"]


def instrument(
    app: App, *, tracer_provider: trace.TracerProvider | None = None, new_trace: bool = False
) -> None:
    """Trace the app's jobs. Call it before adding other middleware, so that the spans cover that too.

    Each attempt is a child of the enqueue's span, and links to it and to the attempt before. With `new_trace`,
    it only links, and starts a trace of its own.
    """
    if not isinstance(app, App):
        raise ArgumentError(f"instrument takes a sidework App, not a {type(app).__name__}.")
    if any(each.__module__ == __name__ for each in app.middleware):
        raise ArgumentError("This app is instrumented already, and would get every span twice.")
    tracer = trace.get_tracer("sidework", VERSION, tracer_provider)

    @app.around_enqueue
    def send(job: Outgoing) -> Iterator[None]:
        with _within(
            tracer.start_span(
                f"send {job.queue}", None, trace.SpanKind.PRODUCER, _about("send", job)
            )
        ) as span:
            propagate.inject(carrier := dict[str, str]())
            job.meta.pop(
                _TRIED, None
            )  # It may have been copied from the job that enqueues this one.
            if carrier:
                job.meta[_SENT] = carrier
            yield
            span.update_name(f"send {job.queue}")  # Other middleware may have changed it.
            span.set_attribute("messaging.destination.name", job.queue)

    @app.around_run
    def process(job: Context) -> Iterator[None]:
        # From an empty context, since earlier middleware may have started a span.
        sent = propagate.extract(_carrier(job.meta.get(_SENT)), context.Context())
        tried = _W3C.extract(_carrier(job.meta.get(_TRIED)), context.Context())
        earlier = (trace.get_current_span(each).get_span_context() for each in (sent, tried))
        links = [trace.Link(each) for each in earlier if each.is_valid]
        about = _about("process", job) | {"sidework.job.attempt": job.attempt}
        token = context.attach(
            trace.set_span_in_context(trace.INVALID_SPAN, sent) if new_trace else sent
        )
        try:
            with _within(
                tracer.start_span(
                    f"process {job.queue}", None, trace.SpanKind.CONSUMER, about, links
                )
            ):
                _W3C.inject(carrier := dict[str, str]())
                if carrier:
                    job.meta[_TRIED] = carrier
                yield
        finally:
            context.detach(token)


@contextmanager
def _within(span: trace.Span) -> Iterator[trace.Span]:
    """A snooze is no failure, and nor is an interruption, which is no `Exception`."""
    with trace.use_span(
        span, end_on_exit=True, record_exception=False, set_status_on_exception=False
    ):
        try:
            yield span
        except Exception as error:
            if not isinstance(error, Snooze):
                span.record_exception(masked_error(error, CURRENT.get()))
                span.set_attribute("error.type", class_name(error))
                span.set_status(trace.StatusCode.ERROR, class_name(error))
            raise


def _about(operation: str, job: Outgoing | Context) -> dict[str, Any]:
    return {
        "messaging.system": "sidework",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "sidework.job.name": job.name,
    }


def _carrier(stored: object) -> dict[str, str]:
    """A foreign payload may have anything there."""
    return (
        {key: value for key, value in stored.items() if type(value) is str}
        if isinstance(stored, dict)
        else {}
    )
