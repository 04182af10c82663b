"""One enqueued job, as a test sees it."""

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
    """One enqueued job, followed through every attempt. Its arguments are read as a worker reads them."""

    def __init__(self, raw: bytes, definitions: Mapping[str, Definition]) -> None:
        self.raw, self._definitions = raw, definitions
        payload = self.parse()
        self.definition = definitions.get(payload.name)
        self.id: str = payload.jid
        self.name = self.definition.name if self.definition else payload.name
        self.state: State = "queued"
        self.delay = 0.0
        """The seconds for which it was last put off: by its enqueue, a snooze or a failure."""
        self.due = 0.0
        self.runs = 0
        """How often it has been taken to run, interrupted and snoozed runs included."""
        self.duplicates = 0
        """How many enqueues it has absorbed, by holding their unique key."""
        self.result: Any = None
        """What it returned."""
        self.error: BaseException | None = None
        """What its last run raised, if that failed."""

    @property
    def payload(self) -> dict[str, Any]:
        """The JSON that Redis would hold."""
        return msgspec.json.decode(self.raw, type=dict[str, Any])

    @property
    def queue(self) -> str:
        """The queue that it is in, or will go to."""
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
        """Every parameter's value by name, however it was passed. For a job defined elsewhere, just `kwargs`."""
        with suppress(UnknownJob):
            if self.definition is not None:
                signature, payload = self.definition.signature, self.parse()
                return arguments_by_name(signature)(
                    *signature.load(payload.args, payload.kwargs, payload.zones)
                )
        return self.kwargs

    @property
    def meta(self) -> dict[str, Any]:
        """What travels with the job."""
        return dict(Fields(self.raw).get("meta", dict, {}))

    @property
    def failures(self) -> int:
        """How many attempts it has spent."""
        return Fields(self.raw).failures

    @property
    def batch(self) -> str | None:
        """The id of the batch or chain that it is a member of."""
        return self.ties.get("batch")

    @property
    def limits(self) -> list[str]:
        """The limits that a worker would hold it to, each as "name" or "name|key". None is enforced here."""
        return [each.removesuffix("|") for each in self.ties.get("limit", {}).get("of", ())]

    @property
    def ties(self) -> dict[str, Any]:
        """The features that it uses, as its payload lists them."""
        return parse(self.raw).ties or {}

    def parse(self) -> Payload:
        """The payload as a worker reads it."""
        payload = parse(self.raw)
        return (
            payload if payload.name in self._definitions else unwrapped(payload, self._definitions)
        )

    def rewrite(self, **changes: Any) -> None:
        """Set fields of the payload, or with None remove them."""
        self.raw = Fields(self.raw).rewrite(changes)

    def _decode(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        payload = self.parse()
        with suppress(UnknownJob):
            if self.definition is not None:
                return self.definition.signature.load(payload.args, payload.kwargs, payload.zones)
        return tuple(msgspec.json.decode(payload.args)), msgspec.json.decode(
            payload.kwargs or b"{}"
        )

    def __repr__(self) -> str:
        delay = f", delay={self.delay:g}" * bool(self.delay)
        return f"<{written(self.name, self.args, self.kwargs)} {self.state}, queue={self.queue!r}{delay}>"


def written(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """A call as it would be typed."""
    return f"{name}({', '.join([*map(repr, args), *(f'{key}={value!r}' for key, value in kwargs.items())])})"
