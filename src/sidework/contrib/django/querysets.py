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


def each(queryset: "QuerySet[M]", *, chunk_size: int = 1000) -> Iterator[M]:
    """`job.each` over a queryset in order of primary key, with a short query for each chunk."""
    pages = _Pages(queryset, chunk_size)

    def after(cursor: Any) -> Iterator[M]:
        while rows := list(pages.after(cursor)):
            cursor = _key(rows[-1])  # Now, since deleting a row clears its key.
            yield from rows

    # Loop tells loops apart by its caller's caller.
    return Loop(
        SavedProgress.of(current()._run), after, _key, queryset.model._meta.label
    ).iterator()


def aeach(queryset: "QuerySet[M]", *, chunk_size: int = 1000) -> AsyncIterator[M]:
    """`each`, for `async for`."""
    pages = _Pages(queryset, chunk_size)

    async def after(cursor: Any) -> AsyncIterator[M]:
        while rows := [row async for row in pages.after(cursor)]:
            cursor = _key(rows[-1])
            for row in rows:
                yield row

    return Loop(
        SavedProgress.of(current()._run), after, _key, queryset.model._meta.label
    ).async_iterator()


_key = attrgetter("pk")


class _Pages:
    def __init__(self, queryset: "QuerySet[Any]", size: int) -> None:
        if not isinstance(queryset, QuerySet) or not issubclass(
            queryset._iterable_class, ModelIterable
        ):
            raise ArgumentError(
                "each takes a queryset of models, such as Order.objects.all(). For less, use .only()."
            )
        keyed = [(), ("pk",), (queryset.model._meta.pk.name,)]
        if queryset.query.is_sliced or tuple(queryset.query.order_by) not in keyed:
            raise ArgumentError(
                "each goes by primary key, so that it can resume. Leave out order_by and slices."
            )
        self._queryset, self._size = (
            queryset.order_by("pk"),
            whole_number("chunk_size", size, least=1),
        )

    def after(self, cursor: Any) -> "QuerySet[Any]":
        return (self._queryset if cursor is None else self._queryset.filter(pk__gt=cursor))[
            : self._size
        ]
