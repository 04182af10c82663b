"""Resumable loops over a queryset."""

from collections.abc import AsyncIterator, Iterator
from operator import attrgetter
from typing import Any, TypeVar

from django.db.models import Model, QuerySet
from django.db.models.query import ModelIterable

from ...context import current
from ...core.errors import ArgumentError
from ...core.options import whole_number
from ...features.resumable.loops import Loop
from ...features.resumable.progress import SavedProgress

M = TypeVar("M", bound=Model)

_primary_key = attrgetter("pk")


def each(queryset: "QuerySet[M]", *, chunk_size: int = 1000) -> Iterator[M]:
    """Iterate over a queryset in primary key order, resuming after the last finished row.

    Call it inside a job, in place of `job.each`. Each query loads up to `chunk_size` rows.

    Raises `ArgumentError` if the queryset is sliced, is ordered by another field, or does not
    return model instances.
    """
    pages = _Pages(queryset, chunk_size)

    def rows_after(cursor: Any) -> Iterator[M]:
        while rows := list(pages.after(cursor)):
            cursor = rows[-1].pk  # Read it now, because deleting a row clears its key.
            yield from rows

    progress = SavedProgress.of(current()._run)
    # This call cannot move to a helper: Loop identifies a loop by the frame that called `each`.
    return Loop(progress, rows_after, _primary_key, queryset.model._meta.label).iterator()


def aeach(queryset: "QuerySet[M]", *, chunk_size: int = 1000) -> AsyncIterator[M]:
    """The async version of `each`, for use with `async for`."""
    pages = _Pages(queryset, chunk_size)

    async def rows_after(cursor: Any) -> AsyncIterator[M]:
        while rows := [row async for row in pages.after(cursor)]:
            cursor = rows[-1].pk
            for row in rows:
                yield row

    progress = SavedProgress.of(current()._run)
    return Loop(progress, rows_after, _primary_key, queryset.model._meta.label).async_iterator()


class _Pages:
    """Splits a queryset into pages by primary key."""

    def __init__(self, queryset: "QuerySet[Any]", size: int) -> None:
        is_queryset = isinstance(queryset, QuerySet)
        if not (is_queryset and issubclass(queryset._iterable_class, ModelIterable)):
            raise ArgumentError(
                "each takes a queryset of models, such as Order.objects.all(). "
                "To load fewer fields, use .only()."
            )
        allowed_orders = [(), ("pk",), (queryset.model._meta.pk.name,)]
        if queryset.query.is_sliced or tuple(queryset.query.order_by) not in allowed_orders:
            raise ArgumentError(
                "each iterates by primary key, so that it can resume. Remove order_by and slices."
            )
        self._queryset = queryset.order_by("pk")
        self._size = whole_number("chunk_size", size, least=1)

    def after(self, cursor: Any) -> "QuerySet[Any]":
        """Return the page that follows the primary key `cursor`, or the first page for None."""
        remaining = self._queryset if cursor is None else self._queryset.filter(pk__gt=cursor)
        return remaining[: self._size]
