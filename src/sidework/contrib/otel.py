"""OpenTelemetry tracing, with a span for each enqueue and for each attempt.

The spans follow OpenTelemetry's messaging conventions. This module needs the `otel` extra.
"""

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

__all__ = ["instrument"]

# The keys in a job's `meta` that store trace contexts.
_ENQUEUE_CONTEXT = "otel"
_PREVIOUS_ATTEMPT_CONTEXT = "otel_attempt"

_W3C = TraceContextTextMapPropagator()


def instrument(
    app: App, *, tracer_provider: trace.TracerProvider | None = None, new_trace: bool = False
) -> None:
    """Trace the app's enqueues and attempts with OpenTelemetry.

    Call it before you add other middleware, so that the spans include that middleware. The spans go
    to `tracer_provider`, or by default to the global provider.

    An attempt's span is a child of the enqueue's span, and links to that span and to the previous
    attempt's. With `new_trace=True`, each attempt starts a trace of its own and has only the links.

    Raises `ArgumentError` if the app is already instrumented.
    """
    if not isinstance(app, App):
        raise ArgumentError(f"instrument takes a sidework App, not {type(app).__name__}.")
    if any(each.__module__ == __name__ for each in app.middleware):
        raise ArgumentError("This app is instrumented already, and would get every span twice.")
    tracer = trace.get_tracer("sidework", VERSION, tracer_provider)

    @app.around_enqueue
    def send(job: Outgoing) -> Iterator[None]:
        span = tracer.start_span(
            f"send {job.queue}", kind=trace.SpanKind.PRODUCER, attributes=_attributes("send", job)
        )
        with _using_span(span):
            # This key may have been copied from the job that enqueues this one.
            job.meta.pop(_PREVIOUS_ATTEMPT_CONTEXT, None)
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            if carrier:
                job.meta[_ENQUEUE_CONTEXT] = carrier
            yield
            span.update_name(f"send {job.queue}")  # Other middleware may have changed it.
            span.set_attribute("messaging.destination.name", job.queue)

    @app.around_run
    def process(job: Context) -> Iterator[None]:
        # Extract into empty contexts, since earlier middleware may have started a span.
        enqueue = propagate.extract(_carrier(job, _ENQUEUE_CONTEXT), context.Context())
        previous = _W3C.extract(_carrier(job, _PREVIOUS_ATTEMPT_CONTEXT), context.Context())
        parent = trace.set_span_in_context(trace.INVALID_SPAN, enqueue) if new_trace else enqueue
        token = context.attach(parent)
        try:
            span = tracer.start_span(
                f"process {job.queue}",
                kind=trace.SpanKind.CONSUMER,
                attributes=_attributes("process", job) | {"sidework.job.attempt": job.attempt},
                links=_links_to(enqueue, previous),
            )
            with _using_span(span):
                carrier: dict[str, str] = {}
                _W3C.inject(carrier)
                if carrier:
                    job.meta[_PREVIOUS_ATTEMPT_CONTEXT] = carrier
                yield
        finally:
            context.detach(token)


@contextmanager
def _using_span(span: trace.Span) -> Iterator[None]:
    """Make the span current, and end it afterwards. An error in the block marks it as failed.

    A snooze is not a failure. Neither is an interruption, which does not derive from `Exception`.
    """
    with trace.use_span(
        span, end_on_exit=True, record_exception=False, set_status_on_exception=False
    ):
        try:
            yield
        except Exception as error:
            if not isinstance(error, Snooze):
                span.record_exception(masked_error(error, CURRENT.get()))
                span.set_attribute("error.type", class_name(error))
                span.set_status(trace.StatusCode.ERROR, class_name(error))
            raise


def _attributes(operation: str, job: Outgoing | Context) -> dict[str, Any]:
    return {
        "messaging.system": "sidework",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "sidework.job.name": job.name,
    }


def _links_to(*contexts: context.Context) -> list[trace.Link]:
    """Return a link to the span of each context that has one."""
    spans = [trace.get_current_span(each).get_span_context() for each in contexts]
    return [trace.Link(span) for span in spans if span.is_valid]


def _carrier(job: Context, key: str) -> dict[str, str]:
    """Return the trace headers under a key of `meta`, where another client may put anything."""
    stored = job.meta.get(key)
    if not isinstance(stored, dict):
        return {}
    return {name: value for name, value in stored.items() if type(value) is str}
