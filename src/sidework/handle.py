"""What an enqueue gives back."""

from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Handle(Generic[T_co]):
    """One enqueued job."""

    __slots__ = ("id",)

    def __init__(self, id: str) -> None:
        self.id = id
        """The job's id, which is Sidekiq's `jid`."""

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"
