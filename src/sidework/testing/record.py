"""`Record`, the view of one enqueued job that a test gets."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ..core.active_job import unwrapped
from ..core.definition import Definition
from ..core.errors import UnknownJob
from ..core.key_functions import arguments_by_name
from ..core.payload import Fields, Payload, parse
from ..core.states import State


class Record:
    """One job that `Jobs` has recorded. It is updated each time the job runs.

    Its arguments are decoded from the payload, as a worker would decode them.
    """

    def __init__(self, raw: bytes, definitions: Mapping[str, Definition]) -> None:
        self.raw = raw
        self._definitions = definitions
        payload = self.parse()
        self.definition = definitions.get(payload.name)
        self.id: str = payload.jid
        """The job's id."""
        self.name = self.definition.name if self.definition else payload.name
        """The job's name."""
        self.state: State = "queued"
        """The job's current state, such as "queued", "retrying" or "succeeded"."""
        self.delay = 0.0
        """The latest delay in seconds, whether from the enqueue, a snooze or a retry."""
        self.due = 0.0
        """When the job is or was last due to run, in seconds since the epoch."""
        self.runs = 0
        """The number of times that the job has run, including interrupted and snoozed runs."""
        self.duplicates = 0
        """The number of enqueues that were dropped because this job held their unique key."""
        self.result: Any = None
        """The value that the job returned."""
        self.error: BaseException | None = None
        """The exception that the latest run raised, or None."""

    @property
    def payload(self) -> dict[str, Any]:
        """The JSON payload that Redis would store, as a dict."""
        return msgspec.json.decode(self.raw, type=dict[str, Any])

    @property
    def queue(self) -> str:
        """The queue that the job is in, or will go to."""
        return str(Fields(self.raw).get("queue"))

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments."""
        return self._decode()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return self._decode()[1]

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by parameter name, whether they were passed by position or by keyword.

        For a job that the app does not define, this is the same as `kwargs`.
        """
        with suppress(UnknownJob):
            if self.definition is not None:
                signature = self.definition.signature
                payload = self.parse()
                args, kwargs = signature.load(payload.args, payload.kwargs, payload.zones)
                return arguments_by_name(signature)(args, kwargs)
        return self.kwargs

    @property
    def meta(self) -> dict[str, Any]:
        """The job's metadata."""
        return dict(Fields(self.raw).get("meta", dict, {}))

    @property
    def failures(self) -> int:
        """The number of attempts that have failed."""
        return Fields(self.raw).failures

    @property
    def batch(self) -> str | None:
        """The id of the batch or chain that the job belongs to, or None."""
        return self.ties.get("batch")

    @property
    def limits(self) -> list[str]:
        """The limits that a worker would apply, each as "name" or "name|key".

        `Jobs` does not enforce them. The `sidework_worker` fixture does.
        """
        return [each.removesuffix("|") for each in self.ties.get("limit", {}).get("of", ())]

    @property
    def ties(self) -> dict[str, Any]:
        """The features that the job uses, as its payload lists them."""
        return parse(self.raw).ties or {}

    def parse(self) -> Payload:
        """Return the payload as a worker reads it."""
        payload = parse(self.raw)
        if payload.name in self._definitions:
            return payload
        return unwrapped(payload, self._definitions)

    def rewrite(self, **changes: Any) -> None:
        """Set fields of the payload. A value of None removes the field."""
        self.raw = Fields(self.raw).rewrite(changes)

    def _decode(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        payload = self.parse()
        with suppress(UnknownJob):
            if self.definition is not None:
                return self.definition.signature.load(payload.args, payload.kwargs, payload.zones)
        args = msgspec.json.decode(payload.args)
        kwargs = msgspec.json.decode(payload.kwargs or b"{}")
        return tuple(args), kwargs

    def __repr__(self) -> str:
        call = format_call(self.name, self.args, self.kwargs)
        delay = f", delay={self.delay:g}" if self.delay else ""
        return f"<{call} {self.state}, queue={self.queue!r}{delay}>"


def format_call(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """Format a call as Python source."""
    arguments = [repr(value) for value in args]
    arguments += [f"{key}={value!r}" for key, value in kwargs.items()]
    return f"{name}({', '.join(arguments)})"
