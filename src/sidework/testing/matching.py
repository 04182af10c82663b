"""Picking out recorded jobs, and saying why the others do not fit."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, get_args

from ..app import App
from ..core.errors import ArgumentError, suggest
from ..core.key_functions import arguments_by_name
from ..core.options import Duration, moment, seconds
from ..core.states import State
from ..enqueue.call import Call, checked_call
from ..job import Job
from .record import Record, written

Which = Job[..., Any, Any] | Call[Any] | str | None

_SHOWN = 10
_SLACK = 1.0  # For the time between working out a moment and enqueueing.


class Filters(TypedDict, total=False):
    """What narrows a choice of jobs. `arguments` and `meta` need only list the entries that matter."""

    arguments: Mapping[str, Any]
    queue: str
    delay: Duration
    at: datetime
    meta: Mapping[str, Any]
    state: State


class Match:
    """Stands for a job, a name or a call, with filters. A call's own `using(...)` counts as filters."""

    def __init__(self, app: App, which: Which, filters: Mapping[str, Any]) -> None:
        for name in filters.keys() - Filters.__annotations__.keys():
            hint = suggest(name, Filters.__annotations__)
            raise ArgumentError(
                f"There is no filter {name!r}. {hint} For an argument, write arguments={{...}}."
            )
        if (state := filters.get("state", "queued")) not in get_args(State):
            raise ArgumentError(
                f"There is no state {state!r}. {suggest(str(state), get_args(State))}"
            )
        for name, kind in (("queue", str), ("arguments", Mapping), ("meta", Mapping)):
            if name in filters and not isinstance(filters[name], kind):  # It would match no job.
                wanted = "one queue's name" if kind is str else "a dict"
                raise ArgumentError(f"{name} takes {wanted}, not {filters[name]!r}.")
        if not isinstance(which, Job | Call | str | None):
            raise ArgumentError(
                f"Name the job by itself, by job.bind(...) or by its name, not by {which!r}."
            )
        self._call = checked_call(app.producer, which) if isinstance(which, Call) else None
        target = (
            which.template
            if isinstance(which, Call)
            else which._template
            if isinstance(which, Job)
            else None
        )
        self.name = target.options.name if target else which if isinstance(which, str) else None
        definition = app.definitions.get(self.name or "")
        if target is not None and target.producer is not app.producer:
            raise ArgumentError(
                f"{self.name} belongs to another App than the one that is being recorded."
            )
        self._filters = dict(filters)
        if target is not None:
            options, usual = target.options, definition.options.queue if definition else "default"
            at = None if options.at is None else datetime.fromtimestamp(options.at).astimezone()
            own = {
                "queue": options.queue != usual and options.queue,
                "delay": options.delay,
                "at": at,
            }
            given = {name: value for name, value in (own | {"meta": options.meta}).items() if value}
            self._filters = given | self._filters
        self._named: Callable[[], dict[str, Any]] | None = None
        if definition is not None:
            self.name, parameters = definition.name, definition.signature.inspected.parameters
            for name in filters.get("arguments", {}).keys() - parameters.keys():
                raise ArgumentError(
                    f"{self.name} has no argument {name!r}. {suggest(name, parameters)}"
                )
            if self._call is not None:
                self._named = partial(
                    arguments_by_name(definition.signature), self._call.args, self._call.kwargs
                )

    def __call__(self, record: Record) -> bool:
        return self.name in (None, record.name) and not self._differences(record)

    def _differences(self, record: Record) -> list[str]:
        """What keeps a job of the right name from fitting."""
        found: list[tuple[str, Any, Any]] = []
        if self._named is not None:
            found += _entries("", record.arguments, self._named())
        elif self._call is not None:
            found += [
                ("args", record.args, self._call.args),
                ("kwargs", record.kwargs, self._call.kwargs),
            ]
        for name, wanted in self._filters.items():
            if name in ("arguments", "meta"):
                found += _entries("meta " * (name == "meta"), getattr(record, name), wanted)
            elif name == "delay":
                if abs(record.delay - seconds(name, wanted)) > min(_SLACK, record.delay / 100):
                    found.append((name, record.delay, seconds(name, wanted)))
            elif name == "at":
                if abs(record.due - moment(name, wanted)) > _SLACK:
                    found.append((name, datetime.fromtimestamp(record.due, wanted.tzinfo), wanted))
            else:
                found.append((name, getattr(record, name), wanted))
        return [
            f"{name} is {value!r}, not {wanted!r}"
            for name, value, wanted in found
            if wanted != value
        ]

    def exactly(self, times: int, records: list[Record]) -> list[Record]:
        """Those that fit. Raises AssertionError unless they are so many."""
        __tracebackhide__ = True
        if len(found := list(filter(self, records))) != times:
            raise AssertionError(
                f"Expected {times or 'none'} of {self}, found {len(found)}.\n{self._report(records)}"
            )
        return found

    def _report(self, records: list[Record]) -> str:
        """The jobs that were enqueued, those that come nearest first."""
        if not records:
            return "Nothing was enqueued."
        verdicts = [
            (each, self._differences(each) if self.name in (None, each.name) else None)
            for each in records
        ]
        verdicts.sort(key=lambda pair: (pair[1] is None, len(pair[1] or ())))
        lines = ["Enqueued:"]
        for record, differences in verdicts[:_SHOWN]:
            lines += [f"  {record!r}"[:300], *(f"      {each}"[:300] for each in differences or ())]
            if record.duplicates:
                lines.append(f"      it is unique, and stands for {record.duplicates + 1} enqueues")
        return "\n".join(lines + [f"  and {len(records) - _SHOWN} more"] * (len(records) > _SHOWN))

    def __str__(self) -> str:
        what = self.name or "any job"
        if self._call is not None:
            what = written(what, self._call.args, self._call.kwargs)
        filters = ", ".join(f"{name}={value!r}" for name, value in self._filters.items())
        return f"{what} with {filters}" if filters else what


class _Absent:
    def __repr__(self) -> str:
        return "absent"


def _entries(
    prefix: str, values: Mapping[str, Any], wanted: Mapping[str, Any]
) -> list[tuple[str, Any, Any]]:
    return [(prefix + name, values.get(name, _Absent()), value) for name, value in wanted.items()]
