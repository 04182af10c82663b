"""Turns payloads into the entries that users see, with secrets masked and long values truncated."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from ..core.humanize import clip
from ..core.masking import MASK, Secrets, argument_names, before_secrets, is_secret, mask_labelled
from ..core.payload import UNREADABLE, Fields
from ..core.tracebacks import unpack
from ..storage.plans import Plan
from .context import AdminContext, moment
from .entries import Entry, FoundJob, Header, id_of, parse_header, queue_of, text_of

# The payload fields that an Entry represents. All others go into its `extra`.
_ENTRY_FIELDS = {
    *("class", "jid", "queue", "args", "kwargs", "zones"),
    *("created_at", "enqueued_at", "failed_at", "retried_at"),
    *("retry_count", "error_class", "error_message", "error_backtrace"),
}
_KEYED_TIES = ("limit", "unique")  # Their keys are computed from arguments.
_RUBY_CLASS = re.compile(r"(?:::)?[A-Z]\w*(?:::[A-Z]\w*)*")
_SIDEWORK_START = b'{"jid":'  # Sidekiq's clients write the jid after the job's own fields.

# The limits on a brief value, which is what a list of jobs shows.
_BRIEF_ITEMS = 20
_BRIEF_LENGTH = 200
_BRIEF_ERROR_LENGTH = 300
_BRIEF_DEPTH = 4
_MAX_DEPTH = 100

_decode = msgspec.json.Decoder().decode


class RedactedView:
    """A decoded payload whose methods return its parts with secrets masked.

    `names` are the job's positional parameters, the last of which may be `*rest`. An argument
    without a name is masked. For a Ruby job, `names` is None and the arguments are shown. With
    `reveal`, nothing is masked. The methods truncate their results if `brief` is true.
    """

    def __init__(
        self, raw: bytes, header: Header | None, names: Sequence[str] | None, reveal: bool
    ) -> None:
        self.header = header
        self.names = names
        self._raw = raw
        self._reveal = reveal
        self._secrets = Secrets()
        try:
            self._job: dict[str, Any] = _decode(raw) if header else {}
        except UNREADABLE:
            self._job = {}
        self.is_corrupt = not self._job
        self._args: list[Any] = self._job.get("args", [])
        if header and header.wrapped and self._args:
            wrapper = self._args[0]  # Active Job keeps the real arguments inside the first one.
            if type(wrapper) is dict and type(wrapper.get("arguments")) is list:
                self._args = wrapper["arguments"]
        if not reveal:
            self._secrets.look_in_job(self._job, self._args, names)

    def args(self, brief: bool) -> list[Any]:
        """Return the positional arguments."""
        values = self._args[:_BRIEF_ITEMS] if brief else self._args
        named = zip(values, argument_names(self.names), strict=False)
        shown = [self._mask_value(value, name, brief) for value, name in named]
        if len(shown) < len(self._args):
            shown.append("…")
        return shown

    def kwargs(self, brief: bool) -> dict[str, Any]:
        """Return the keyword arguments."""
        stored = self._job.get("kwargs")
        return self._mask_value(stored, "", brief) if type(stored) is dict else {}

    def extra(self) -> dict[str, Any]:
        """Return the payload fields that an Entry has no other field for."""
        fields = {name: value for name, value in self._job.items() if name not in _ENTRY_FIELDS}
        shown: dict[str, Any] = self._mask_value(fields, "", brief=False)
        ties = shown.get("ties")
        if self._secrets.suspected and type(ties) is dict:
            ties |= {kind: MASK for kind in _KEYED_TIES if kind in ties}
        return shown

    def error_message(self, brief: bool = False) -> str:
        """Return the message of the last error."""
        message = self.mask_error(text_of(self._job.get("error_message")))
        return clip(message, _BRIEF_ERROR_LENGTH) if brief else message

    def traceback(self) -> list[str]:
        """Return the lines of the last error's traceback."""
        stored = self._job.get("error_backtrace")
        lines = stored if type(stored) is list else unpack(text_of(stored))
        return [
            self.mask_error(line) if line.startswith("Caused by ") else self._mask_text(line, False)
            for line in map(text_of, lines)
        ]

    def mask_error(self, message: str) -> str:
        """Mask a message that may contain parts of the job's secrets."""
        return message if self._reveal else self._secrets.mask_any_part(message)

    def preview(self, value: Any) -> Any:
        """Mask and truncate a value that the job produced, which may repeat its arguments."""
        return self._mask_value(value, "", brief=True)

    def preview_each(self, values: dict[str, Any]) -> dict[str, Any]:
        """Mask and truncate each of some named values, without dropping any."""
        return {
            self._mask_text(name, brief=False): self._mask_value(value, name, brief=True)
            for name, value in values.items()
        }

    def corrupt_text(self, length: int | None = None) -> str:
        """Return the text of an invalid payload, up to anything that may be a secret."""
        start = self._raw[:length].decode(errors="backslashreplace")
        return start if self._reveal else before_secrets(start)

    def values(self) -> list[Any]:
        """Return a new list of the values of all positional and keyword arguments."""
        if self._secrets.suspected:
            return [*self.args(brief=False), *self.kwargs(brief=False).values()]
        kwargs = self._job.get("kwargs")
        return [*self._args, *kwargs.values()] if type(kwargs) is dict else [*self._args]

    def _mask_value(self, value: Any, name: str, brief: bool, depth: int = 0) -> Any:
        if value is None:
            return None
        if name and is_secret(name) and not self._reveal:
            return MASK
        if type(value) is str:
            return self._mask_text(value, brief)
        if type(value) not in (list, dict):
            return MASK if self._secrets.values and self._secrets.has(value) else value
        if depth >= (_BRIEF_DEPTH if brief else _MAX_DEPTH):
            return "…"
        max_items = _BRIEF_ITEMS if brief else None
        is_truncated = brief and len(value) > _BRIEF_ITEMS
        if type(value) is list:
            items = [self._mask_value(item, "", brief, depth + 1) for item in value[:max_items]]
            return [*items, "…"] if is_truncated else items
        shown = {
            self._mask_text(key, brief): self._mask_value(item, key, brief, depth + 1)
            for key, item in islice(value.items(), max_items)
        }
        return {**shown, "…": "…"} if is_truncated else shown

    def _mask_text(self, value: str, brief: bool) -> str:
        if self._secrets.values:
            value = self._secrets.mask_whole(value)
        if not self._reveal:
            value = mask_labelled(value[: 10 * _BRIEF_LENGTH] if brief else value)
        return clip(value, _BRIEF_LENGTH) if brief else value


class Redactor:
    """Makes redacted views, for which it looks up the names of the jobs' parameters."""

    def __init__(self, context: AdminContext, reveal: bool = False) -> None:
        self._context = context
        self._reveal = reveal
        self._sidekiq_queues: set[str] | None = None  # Read when it is first needed.

    def views(self, jobs: Sequence[tuple[bytes, Header | None]]) -> Plan[Iterator[RedactedView]]:
        """Return a view of each job. They are made lazily, as each holds a whole decoded job."""
        job_names = {header.name for _, header in jobs if header}
        known = yield from self._context.parameters(job_names)
        ruby_like = {name for name in job_names - known.keys() if _RUBY_CLASS.fullmatch(name)}
        if ruby_like and self._sidekiq_queues is None:
            raws = (raw for raw, header in jobs if header and header.name in ruby_like)
            if any(raw.startswith(_SIDEWORK_START) for raw in raws):
                self._sidekiq_queues = yield from self._context.sidekiq_queues()

        def names_of(raw: bytes, header: Header | None) -> Sequence[str] | None:
            if header is None:
                return ()
            name = header.name
            if name not in ruby_like:
                return known.get(name, ())
            return None if self._is_for_ruby(raw, header) else ()

        return (
            RedactedView(raw, header, names_of(raw, header), self._reveal) for raw, header in jobs
        )

    def _is_for_ruby(self, raw: bytes, header: Header) -> bool:
        # A Python job can be named like a Ruby class. So a job that sidework enqueued counts as
        # Ruby's only if Sidekiq serves its queue.
        if not raw.startswith(_SIDEWORK_START):
            return True
        return text_of(header.queue) in (self._sidekiq_queues or ())


def describe(
    context: AdminContext, jobs: Sequence[FoundJob], brief: bool = True, reveal: bool = False
) -> Plan[list[Entry]]:
    """Return an entry for each job."""
    payloads = [(job.raw, parse_header(job.raw)) for job in jobs]
    views = yield from Redactor(context, reveal).views(payloads)
    return [entry_of(job, view, brief) for job, view in zip(jobs, views, strict=True)]


def entry_of(job: FoundJob, view: RedactedView, brief: bool) -> Entry:
    """Return the entry for a job, from its view."""
    location, header = job.location, view.header
    known: dict[str, Any] = {
        "id": id_of(job.raw, header),
        "state": location.state,
        "queue": queue_of(location, header),
        "at": moment(float(job.position)) if location.kind == "zset" else None,
        "worker": location.name if location.state == "running" else "",
        "cursor": job.cursor,
        **job.overrides,
    }
    if header is None or view.is_corrupt:
        return Entry(**known, corrupt=view.corrupt_text(200 if brief else 10_000))
    fields = Fields(job.raw)
    if not brief:
        known |= {"extra": view.extra(), "traceback": view.traceback()}
    return Entry(
        **known,
        name=header.name[:1000],
        args=view.args(brief),
        kwargs=view.kwargs(brief),
        failures=fields.failures,
        created_at=moment(fields.moment("created_at")),
        enqueued_at=moment(fields.moment("enqueued_at")),
        failed_at=moment(fields.moment("retried_at") or fields.moment("failed_at")),
        error_class=text_of(header.error_class)[:200],
        error_message=view.error_message(brief),
    )
