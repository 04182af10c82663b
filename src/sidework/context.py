"""What a job can know about its own run."""

from typing import Any

from .core.errors import Error
from .core.payload import Fields
from .core.run import CURRENT, Run


class Context:
    """The running job. `sidework.current()` gives it, and middleware and hooks are passed it."""

    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> str:
        """The job's id, the same on every attempt."""
        return str(self._run.payload.jid)

    @property
    def name(self) -> str:
        """The job's name. For a job enqueued under an alias, this is the current name."""
        return self._run.job.name or self._run.payload.name

    @property
    def queue(self) -> str:
        """The queue that the job was taken from."""
        return self._run.queue

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments."""
        return self._run.args

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return self._run.kwargs or {}

    @property
    def attempt(self) -> int:
        """1 at first, and one more after each failure."""
        return Fields(self._run.raw).failures + 1

    @property
    def meta(self) -> dict[str, Any]:
        """Plain JSON that travels with the job. Changes to it are kept for a retry."""
        run = self._run
        if run.meta is None:
            run.meta = Fields(run.raw).get("meta", dict, {}) if b'"meta"' in run.raw else {}
        return run.meta

    @property
    def stopping(self) -> bool:
        """Whether the job should end soon, because its worker is quiet or shutting down."""
        return self._run.host.stopping or self._run.halt is not None

    def __repr__(self) -> str:
        return f"<Context {self.name} {self.id}>"


def current() -> Context:
    """The job that this code is running in. Raises `Error` outside a job."""
    if (run := CURRENT.get()) is None:
        raise Error(
            "No job is running here. current() works in a job that a worker runs, not in a plain call of "
            "its function; a thread that a job starts needs contextvars.copy_context().run."
        )
    return Context(run)
