"""Selects recorded jobs, and explains why the others do not match."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypedDict, get_args

from ..app import App
from ..core.definition import Definition
from ..core.errors import ArgumentError, suggest
from ..core.humanize import counted
from ..core.key_functions import arguments_by_name
from ..core.options import Duration, moment, seconds
from ..core.states import State
from ..enqueue.call import Call, checked_call
from ..enqueue.template import JobTemplate
from ..job import Job
from .record import Record, format_call

Which = Job[..., Any, Any] | Call[Any] | str | None

_MAX_REPORTED_JOBS = 10
_MAX_LINE_LENGTH = 300
_TOLERANCE = 1.0  # Seconds that may pass between a test computing a time and enqueueing.


class RecordFilters(TypedDict, total=False):
    """Conditions that a job must meet. `arguments` and `meta` compare only the keys they list."""

    arguments: Mapping[str, Any]
    queue: str
    delay: Duration
    at: datetime
    meta: Mapping[str, Any]
    state: State


class _Comparison(NamedTuple):
    label: str
    actual: Any
    expected: Any


class _Missing:
    """The value of a key that a job's arguments or meta do not have."""

    def __repr__(self) -> str:
        return "absent"


class Matcher:
    """Matches records against a job, a name or a call, and against filters.

    Options that were set on the job or call with `using(...)` also count as filters.
    """

    def __init__(self, app: App, which: Which, filters: Mapping[str, Any]) -> None:
        _check_filters(filters)
        self._name: str | None = None
        self._call: Call[Any] | None = None
        template = None
        if isinstance(which, Call):
            self._call = checked_call(app.producer, which)
            template = which.template
        elif isinstance(which, Job):
            template = which._template
        elif isinstance(which, str | None):
            self._name = which
        else:
            raise ArgumentError(
                f"Name the job by itself, by job.bind(...) or by its name, not by {which!r}."
            )

        if template is not None:
            self._name = template.options.name
            if template.producer is not app.producer:
                raise ArgumentError(
                    f"{self._name} belongs to another App than the one that is being recorded."
                )
        self._definition = app.definitions.get(self._name or "")
        if self._definition is not None:
            self._name = self._definition.name  # The name given may be an alias.
            _check_argument_names(self._definition, filters.get("arguments", {}))

        implied = {} if template is None else _implied_filters(template, self._definition)
        self._filters = {**implied, **filters}

    def matches(self, record: Record) -> bool:
        """Return whether the record has the right name and meets every condition."""
        return self._has_name(record) and not self._differences(record)

    def select(self, records: Iterable[Record]) -> list[Record]:
        """Return the records that match."""
        return [record for record in records if self.matches(record)]

    def assert_count(self, count: int, records: list[Record]) -> list[Record]:
        """Return the records that match. Raises AssertionError unless there are `count` of them."""
        __tracebackhide__ = True
        found = self.select(records)
        if len(found) != count:
            expected = counted(count, "job") if count else "no job"
            summary = f"Expected {expected} matching {self}, found {len(found)}."
            raise AssertionError(f"{summary}\n{self._report(records)}")
        return found

    def _has_name(self, record: Record) -> bool:
        return self._name is None or self._name == record.name

    def _differences(self, record: Record) -> list[str]:
        """Describe each condition that a record with the right name does not meet."""
        return [
            f"{label} is {actual!r}, not {expected!r}"
            for label, actual, expected in self._comparisons(record)
            if expected != actual
        ]

    def _comparisons(self, record: Record) -> Iterator[_Comparison]:
        """Yield the values that must be equal. Times that are close enough are left out."""
        call = self._call
        if call is not None and self._definition is not None:
            arguments = arguments_by_name(self._definition.signature)(call.args, call.kwargs)
            yield from _compare_keys(record.arguments, arguments)
        elif call is not None:
            yield _Comparison("args", record.args, call.args)
            yield _Comparison("kwargs", record.kwargs, call.kwargs)

        for name, expected in self._filters.items():
            if name == "arguments":
                yield from _compare_keys(record.arguments, expected)
            elif name == "meta":
                yield from _compare_keys(record.meta, expected, prefix="meta ")
            elif name == "delay":
                delay = seconds(name, expected)
                if abs(record.delay - delay) > min(_TOLERANCE, record.delay / 100):
                    yield _Comparison(name, record.delay, delay)
            elif name == "at":
                if abs(record.due - moment(name, expected)) > _TOLERANCE:
                    due = datetime.fromtimestamp(record.due, expected.tzinfo)
                    yield _Comparison(name, due, expected)
            else:
                yield _Comparison(name, getattr(record, name), expected)

    def _report(self, records: list[Record]) -> str:
        """List the jobs that were enqueued, closest matches first."""
        if not records:
            return "Nothing was enqueued."
        differences = {each: self._differences(each) for each in records if self._has_name(each)}
        same_name = sorted(differences, key=lambda each: len(differences[each]))
        others = [each for each in records if each not in differences]

        lines = ["Enqueued:"]
        for record in [*same_name, *others][:_MAX_REPORTED_JOBS]:
            lines.append(f"  {record!r}")
            lines.extend(f"      {text}" for text in differences.get(record, ()))
            if record.duplicates:
                lines.append(f"      it is unique, and stands for {record.duplicates + 1} enqueues")
        if len(records) > _MAX_REPORTED_JOBS:
            lines.append(f"  and {len(records) - _MAX_REPORTED_JOBS} more")
        return "\n".join(line[:_MAX_LINE_LENGTH] for line in lines)

    def __str__(self) -> str:
        what = self._name or "any job"
        if self._call is not None:
            what = format_call(what, self._call.args, self._call.kwargs)
        filters = ", ".join(f"{name}={value!r}" for name, value in self._filters.items())
        return f"{what} with {filters}" if filters else what


def _compare_keys(
    actual: Mapping[str, Any], expected: Mapping[str, Any], prefix: str = ""
) -> Iterator[_Comparison]:
    for name, value in expected.items():
        yield _Comparison(prefix + name, actual.get(name, _Missing()), value)


def _implied_filters(template: JobTemplate, definition: Definition | None) -> dict[str, Any]:
    """Return filters for the options that were set with `using(...)`."""
    options = template.options
    usual_queue = "default" if definition is None else definition.options.queue
    filters: dict[str, Any] = {}
    if options.queue != usual_queue:
        filters["queue"] = options.queue
    if options.delay:
        filters["delay"] = options.delay
    if options.at is not None:
        filters["at"] = datetime.fromtimestamp(options.at).astimezone()
    if options.meta:
        filters["meta"] = options.meta
    return filters


def _check_filters(filters: Mapping[str, Any]) -> None:
    """Raise ArgumentError for a filter that could never match a job."""
    for name, value in filters.items():
        if name not in RecordFilters.__annotations__:
            hint = suggest(name, RecordFilters.__annotations__)
            raise ArgumentError(
                f"There is no filter {name!r}. {hint} For an argument, write arguments={{...}}."
            )
        if name == "state" and value not in get_args(State):
            hint = suggest(str(value), get_args(State))
            raise ArgumentError(f"There is no state {value!r}. {hint}")
        if name == "queue" and not isinstance(value, str):
            raise ArgumentError(f"queue takes one queue's name, not {value!r}.")
        if name in ("arguments", "meta") and not isinstance(value, Mapping):
            raise ArgumentError(f"{name} takes a dict, not {value!r}.")


def _check_argument_names(definition: Definition, names: Iterable[str]) -> None:
    parameters = definition.signature.inspected.parameters
    for name in names:
        if name not in parameters:
            hint = suggest(name, parameters)
            raise ArgumentError(f"{definition.name} has no argument {name!r}. {hint}")
