"""The view of a job that `around_enqueue` middleware is passed."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from ..core.options import queue_name
from ..core.payload import Envelope
from .template import JobTemplate


class Outgoing:
    """A job that is being enqueued, as `around_enqueue` middleware sees it."""

    __slots__ = ("_args", "_id", "_kwargs", "_template", "meta", "queue")

    def __init__(
        self, template: JobTemplate, args: tuple[Any, ...], kwargs: Mapping[str, Any], id: str
    ) -> None:
        self._template = template
        self._args = args
        self._kwargs = kwargs
        self._id = id
        self.queue = template.options.queue
        """The job's queue. Set it to send the job to another."""
        self.meta = dict(template.options.meta)
        """Plain JSON that is stored with the job. Middleware may change it."""

    @property
    def id(self) -> str:
        """The job's id."""
        return self._id

    @property
    def name(self) -> str:
        """The job's name."""
        return self._template.options.name

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments. They are already encoded, so changing them has no effect."""
        return self._args

    @property
    def kwargs(self) -> Mapping[str, Any]:
        """The keyword arguments. They are already encoded too."""
        return self._kwargs

    def _apply_changes(self, envelope: Envelope, ties: Mapping[str, Any]) -> Envelope:
        """Return the call's envelope with the queue and meta that the middleware has left."""
        options = self._template.options
        if self.queue == options.queue and not self.meta and not options.meta:
            return envelope
        options = replace(options, queue=queue_name("queue", self.queue), meta=self.meta)
        return self._template.add_ties(Envelope.of(options), ties)
