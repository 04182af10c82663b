"""A payload as an operator may see and search it: with its secrets masked, and for a list cut short."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from ..core.humanize import clip
from ..core.masking import MASK, Secrets, argument_names, before_secrets, is_secret, mask_labelled
from ..core.payload import UNREADABLE
from ..core.tracebacks import unpack
from ..storage.plans import Plan
from .context import AdminContext
from .headers import Header, text

# The fields that an Entry has a place for. The rest are its `extra`.
_PLAIN = {
    "class",
    "jid",
    "queue",
    "created_at",
    "enqueued_at",
    "failed_at",
    "retried_at",
    "retry_count",
    "error_class",
}
_PLACED = _PLAIN | {"args", "kwargs", "zones", "error_message", "error_backtrace"}
_KEYED_TIES = ("limit", "unique")  # Their keys are made of arguments.
_RUBY_CLASS = re.compile(r"(?:::)?[A-Z]\w*(?:::[A-Z]\w*)*")
_OUR_START = b'{"jid":'  # Sidekiq's clients write the jid after the job's own fields.
_ITEMS, _LENGTH, _ERROR_LENGTH, _DEPTH = 20, 200, 300, 4  # Of a brief value.
_DEEPEST = 100

_decode = msgspec.json.Decoder().decode


class RedactedView:
    """`names` are those of the positional parameters, of which the last may be `*rest`.

    An argument for which they have no name is masked. With None, the job is Ruby's and its arguments never have names.
    """

    def __init__(
        self, raw: bytes, head: Header | None, names: Sequence[str] | None, reveal: bool
    ) -> None:
        self.head, self.names, self._raw, self._reveal = head, names, raw, reveal
        self._secrets = Secrets()
        try:
            self._job: dict[str, Any] = _decode(raw) if head else {}
        except UNREADABLE:
            self._job = {}
        self.is_corrupt = not self._job
        args: list[Any] = self._job.get("args", [])
        first = (
            args[0] if head and head.wrapped and args else None
        )  # Active Job's has the real arguments.
        self._wrapper = (
            first if type(first) is dict and type(first.get("arguments")) is list else None
        )
        self._args: list[Any] = self._wrapper["arguments"] if self._wrapper else args
        if not reveal:
            self._secrets.look_in_job(self._job, self._args, names)

    def args(self, brief: bool) -> list[Any]:
        values = self._args[:_ITEMS] if brief else self._args
        shown = [
            self._shown(value, name, brief)
            for value, name in zip(values, argument_names(self.names), strict=False)
        ]
        return shown + ["…"] * (len(shown) < len(self._args))

    def kwargs(self, brief: bool) -> dict[str, Any]:
        return (
            self._shown(given, "", brief) if type(given := self._job.get("kwargs")) is dict else {}
        )

    def extra(self) -> dict[str, Any]:
        shown: dict[str, Any] = self._shown(
            {k: v for k, v in self._job.items() if k not in _PLACED}, "", False
        )
        if self._secrets.suspected and type(ties := shown.get("ties")) is dict:
            ties |= {kind: MASK for kind in _KEYED_TIES if kind in ties}
        return shown

    def error_message(self, brief: bool = False) -> str:
        message = self.error(text(self._job.get("error_message")))
        return clip(message, _ERROR_LENGTH) if brief else message

    def traceback(self) -> list[str]:
        stored = self._job.get("error_backtrace")
        lines = map(text, stored if type(stored) is list else unpack(text(stored)))
        return [
            self.error(line) if line.startswith("Caused by ") else self._text(line, False)
            for line in lines
        ]

    def error(self, message: str) -> str:
        """Any text that the job's arguments may have got into."""
        return message if self._reveal else self._secrets.mask_any_part(message)

    def preview(self, value: Any) -> Any:
        """A value that the job has made, and which may repeat its arguments."""
        return self._shown(value, "", True)

    def preview_each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {
            self._text(name, False): self._shown(value, name, True)
            for name, value in values.items()
        }

    def corrupt_text(self, length: int | None = None) -> str:
        start = self._raw[:length].decode(errors="backslashreplace")
        return start if self._reveal else before_secrets(start)

    def values(self) -> list[Any]:
        """The values of all arguments, positional and keyword, in a new list."""
        if self._secrets.suspected:
            return [*self.args(False), *self.kwargs(False).values()]
        given = self._job.get("kwargs")
        return [*self._args, *(given.values() if type(given) is dict else ())]

    def _shown(self, value: Any, name: str, brief: bool, depth: int = 0) -> Any:
        if value is None:
            return None
        if name and is_secret(name) and not self._reveal:
            return MASK
        if type(value) is str:
            return self._text(value, brief)
        if type(value) not in (list, dict):
            return MASK if self._secrets.values and self._secrets.has(value) else value
        if depth >= (_DEPTH if brief else _DEEPEST):
            return "…"
        most, is_cut = _ITEMS if brief else None, brief and len(value) > _ITEMS
        if type(value) is list:
            return [self._shown(item, "", brief, depth + 1) for item in value[:most]] + [
                "…"
            ] * is_cut
        items = islice(value.items(), most)
        shown = {
            self._text(key, brief): self._shown(item, key, brief, depth + 1) for key, item in items
        }
        return shown | {"…": "…"} if is_cut else shown

    def _text(self, value: str, brief: bool) -> str:
        if self._secrets.values:
            value = self._secrets.mask_whole(value)
        if not self._reveal:
            value = mask_labelled(value[: 10 * _LENGTH] if brief else value)
        return clip(value, _LENGTH) if brief else value


class Redactor:
    """Looks up what is known of jobs' parameters."""

    def __init__(self, site: AdminContext, reveal: bool = False) -> None:
        self._site, self._reveal = site, reveal
        self._sidekiq_queues: set[str] | None = None

    def of(self, jobs: Sequence[tuple[bytes, Header | None]]) -> Plan[Iterator[RedactedView]]:
        """One at a time, since each holds its whole job decoded."""
        wanted = {head.name for _, head in jobs if head}
        known = yield from self._site.parameters(wanted)
        classes = {name for name in wanted - known.keys() if _RUBY_CLASS.fullmatch(name)}
        ours = (head and head.name in classes and raw.startswith(_OUR_START) for raw, head in jobs)
        if classes and self._sidekiq_queues is None and any(ours):
            self._sidekiq_queues = yield from self._site.sidekiq_queues()

        def names_of(raw: bytes, head: Header) -> Sequence[str] | None:
            if (name := head.name) not in classes:
                return known.get(name, ())
            # A Python job may have a Ruby name, so one that sidework enqueued is Ruby's only if Sidekiq will get it.
            is_rubys = not raw.startswith(_OUR_START) or text(head.queue) in (
                self._sidekiq_queues or ()
            )
            return None if is_rubys else ()

        return (
            RedactedView(raw, head, names_of(raw, head) if head else (), self._reveal)
            for raw, head in jobs
        )
