"""Which jobs an operator means, and going through the places where they may be."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress
from typing import Any, TypedDict

from ..core.errors import ArgumentError, suggest
from ..core.states import LISTED_STATES, ListedState
from ..storage import stats
from ..storage.locations import Location
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.scan import Cursor, Scan
from . import search, spelling
from .context import AdminContext, Progress
from .entries import FoundJob
from .headers import Header, batch_of, head_of, id_of, queue_of
from .redaction import RedactedView, Redactor

STATES = LISTED_STATES


_CURSOR = re.compile(r"(?s)(|-?(?:inf|\d{1,20}(?:\.\d{1,40})?(?:e[-+]?\d{1,3})?))~(\d{1,10})~(.*)")

Match = tuple[int, Header | None]  # An index into a page.

_TESTS = {"error": search.in_error, "group": search.in_group, "text": search.in_content}
_MOST_SEEN = 1000


class Filters(TypedDict, total=False):
    """What `admin.jobs(state, ...)` takes. A job must pass all that are given; None is the same as not given."""

    ids: Iterable[str] | None
    queue: str | None
    name: str | None
    error: str | None
    """Part of the error's class or message, in any case."""
    group: str | None
    """The id of an `ErrorGroup`."""
    text: str | None
    """Part of the name, of an argument's value or of the error, in any case; or the whole id."""
    batch: str | None
    """The id of the batch that a job is a member of."""
    cursor: str | None
    """Only from this point of the list on."""


class Query:
    """A state and checked filters."""

    def __init__(self, site: AdminContext, state: ListedState, filters: Filters) -> None:
        if state not in STATES:
            raise ArgumentError(f"There is no state {state!r}. {suggest(str(state), STATES)}")
        given: dict[str, Any] = {
            name: value for name, value in filters.items() if value is not None
        }
        for name in filters.keys() - Filters.__annotations__.keys():
            raise ArgumentError(
                f"There is no filter {name!r}. {suggest(name, Filters.__annotations__)}"
            )
        self.site, self.state = site, state
        self.ids = _checked_ids(given.pop("ids")) if "ids" in given else None
        self.cursor = given.pop("cursor", "")
        for name, value in given.items():
            # An empty one would match every job, and is more likely an unset variable.
            if not isinstance(value, str) or not value.strip():
                raise ArgumentError(
                    f"The filter {name} must be some text, not {value!r}. Leave it out to match all."
                )
        self.queue, self._name = given.pop("queue", None), given.pop("name", None)
        self._batch = given.pop("batch", None)
        self._seen_queues, self._seen_names = set[str](), set[str]()
        self._tests = [_TESTS[name](value) for name, value in given.items()]
        self._veils = Redactor(site)
        _parse(self.cursor)

    def walks(self, cursor: str | None = None, as_listed: bool = True) -> Plan[list[Scan]]:
        """One for each place. The dead are listed newest first, and all others in the order in which they will run."""
        cursor = cursor or self.cursor
        position, first = _parse(cursor)
        found = chain.from_iterable(
            (yield from each_shard(self.site.store, stats.sized_locations, self.state))
        )
        walks = []
        for keys, place, size in sorted(found, key=lambda each: each[1].key):
            if place.kind == "zset" or (
                place.key >= first and (place.kind != "list" or self.queue in (None, place.name))
            ):
                walks.append(walk := Scan(keys, place, size))
                walk.downwards = self.state == "dead" and (
                    as_listed or bool(cursor) or self.ids is not None
                )
                if place.key == first:
                    walk.start_at(position)
                elif place.kind == "zset":  # Jobs of one score are listed shard by shard.
                    walk.start_at(
                        Cursor(position.start, size if position.start and place.key < first else 0)
                    )
        return walks

    def takes_all(self, walk: Scan) -> bool:
        """Whether every entry of that place matches."""
        if self._tests or self._name or self._batch or self.ids is not None:
            return False
        return self.queue is None or walk.location.kind == "list"

    def matches(self, walk: Scan) -> Plan[list[Match]]:
        """In the page that was last read."""
        raws = walk.raws
        found = list(enumerate(map(head_of, raws)))
        if self.ids is not None:
            found = [(i, head) for i, head in found if id_of(raws[i], head) in self.ids]
        if self.queue is not None:
            if len(self._seen_queues) < _MOST_SEEN:
                self._seen_queues.update(queue_of(walk.location, head) for _, head in found)
            found = [(i, head) for i, head in found if queue_of(walk.location, head) == self.queue]
        if self._name is not None:
            if len(self._seen_names) < _MOST_SEEN:
                self._seen_names.update(head.name for _, head in found if head)
            found = [(i, head) for i, head in found if head and head.name == self._name]
        if self._batch is not None:
            found = [(i, head) for i, head in found if head and batch_of(raws[i]) == self._batch]
        if self._tests:
            found = list(compress(found, map(self._passes, (yield from self.veils(walk, found)))))
        return found

    def refuse_misspelt(self) -> Plan[None]:
        """After a sweep that matched nothing: raise if the queue or the name is nearly a known one."""
        site, queue, name = self.site, self.queue, self._name
        if queue and (meant := (yield from spelling.meant_queue(site, queue, self._seen_queues))):
            raise ArgumentError(f"There is no queue {queue!r}. Did you mean {meant!r}?")
        if name and (meant := (yield from spelling.meant_job(site, name, self._seen_names))):
            raise ArgumentError(f"No job here is named {name!r}. Did you mean {meant!r}?")

    def _passes(self, veil: RedactedView) -> bool:
        return all(test(veil) for test in self._tests)

    def veils(self, walk: Scan, matches: list[Match]) -> Plan[Iterator[RedactedView]]:
        return self._veils.of([(walk.raws[index], head) for index, head in matches])

    def sweep(
        self, visit: Callable[[Scan, list[Match]], Plan[object] | None], progress: Progress | None
    ) -> Plan[None]:
        """Pass each page's matches to `visit`, oldest first, and run the plan that it gives, if any."""
        walks = yield from self.walks(as_listed=False)
        seen, total, wanted = 0, sum(walk.size for walk in walks), set(self.ids or ())
        for walk in walks:
            if not walk.done:
                yield from walk.set_upper_bound()
            while not walk.done and (self.ids is None or wanted):
                seen += yield from walk.read()
                if matches := (yield from self.matches(walk)):
                    if wanted:
                        wanted -= {id_of(walk.raws[i], head) for i, head in matches}
                    yield from visit(walk, matches) or ()
                if progress is not None:
                    progress(min(seen, total), total)


def cursor_of(place: Location, position: Cursor) -> str:
    return f"{position.start}~{position.skip}~{place.key}"


def sighting(walk: Scan, index: int) -> FoundJob:
    mark = walk.positions[index]
    position = Cursor(mark.decode()) if walk.location.kind == "zset" else Cursor()
    return FoundJob(walk.location, walk.raws[index], mark, cursor_of(walk.location, position))


def _parse(cursor: object) -> tuple[Cursor, str]:
    if not cursor:
        return Cursor(), ""
    if not (isinstance(cursor, str) and (found := _CURSOR.fullmatch(cursor))):
        raise ArgumentError(
            f"{cursor!r} is no cursor. Pass that of a page or an entry, or none to start at the top."
        )
    return Cursor(found[1], int(found[2])), found[3]


def _checked_ids(ids: Any) -> frozenset[str]:
    found = None if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
    if found is None or not all(isinstance(each, str) for each in found):
        raise ArgumentError(f"ids must be a list of job ids, such as [handle.id], not {ids!r}.")
    return frozenset(found)
