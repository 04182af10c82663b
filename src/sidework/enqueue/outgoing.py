"""What `around_enqueue` middleware is given."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.options import queue_name
from ..core.payload import Envelope
from .call import Call


class Outgoing:
    """A job that is being enqueued, as `around_enqueue` middleware sees it."""

    __slots__ = ("_call", "_id", "meta", "queue")

    def __init__(self, call: Call[Any], id: str) -> None:
        self._call, self._id = call, id
        self.queue = call.template.options.queue
        """Set it to send the job elsewhere."""
        self.meta = dict(call.template.options.meta)
        """Plain JSON that travels with the job."""

    @property
    def id(self) -> str:
        """The job's id."""
        return self._id

    @property
    def name(self) -> str:
        """The job's name."""
        return self._call.template.options.name

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments. They are encoded already, so changing them has no effect."""
        return self._call.args

    @property
    def kwargs(self) -> Mapping[str, Any]:
        """The keyword arguments."""
        return self._call.kwargs

    def _envelope(self) -> Envelope:
        template = self._call.template
        if self.queue == template.options.queue and not self.meta and not template.options.meta:
            return self._call.envelope
        queue = queue_name("queue", self.queue)
        options = msgspec.structs.replace(template.options, queue=queue, meta=self.meta)
        return template.add_ties(Envelope.of(options), self._call.ties)
