"""A field that the worker's version of a type lacks is never dropped, unless the type says so."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest

from sidework import App, UnknownJob, Worker
from sidework.serialization.arguments import Signature
from sidework.serialization.values import ValueCodec
from tests.enqueue import samples
from tests.enqueue.serializing import function_taking, load_arguments, round_trip
from tests.support.payloads import make_due, payloads_in


class Node(msgspec.Struct, rename="camel"):
    next_node: "Node | None" = None


class Opened(msgspec.Struct, tag=True):
    id: int


class Closed(msgspec.Struct, tag=True):
    id: int


class Packed(msgspec.Struct, array_like=True):
    cat: samples.Cat
    count: int = 0


class Pair(NamedTuple):
    cat: samples.Cat
    count: int


@dataclass
class Derived:
    key: str | UUID
    size: int = field(init=False, default=0)


@dataclass
class Lenient:
    __pydantic_config__ = pydantic.ConfigDict(extra="ignore")
    cat: samples.Cat | None = None


class Ignoring(pydantic.BaseModel, extra="ignore"):
    home: samples.Address | None = None
    cat: samples.Cat | None = None


class Allowing(pydantic.BaseModel, extra="allow"):
    home: samples.Address | None = None


class Mixed(pydantic.BaseModel):
    loose: dict[int, Ignoring] = {}
    either: samples.Address | samples.Admin | None = None
    cats: frozenset[samples.Cat] = frozenset()
    aliased: Ignoring | None = pydantic.Field(None, alias="Aliased")
    kept: list[pydantic.OnErrorOmit[samples.Admin]] = []


class Migrating(pydantic.BaseModel):
    name: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"name": data["title"]} if "title" in data else data


class Stamped(pydantic.BaseModel):
    id: int

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.id

    @pydantic.model_serializer(mode="wrap")
    def stamp(self, write):
        return {**write(self), "version": 1}


NEW = {"new": "secret"}
CAT = {"name": "Tom"}
# Each has the data, given what to add to one of its objects.
CLOSED = [
    (samples.Cat, lambda new: CAT | new),
    (samples.Cat | None, lambda new: CAT | new),
    (samples.Cat | str | list[int], lambda new: CAT | new),
    (Annotated[samples.Cat, msgspec.Meta(title="cat")], lambda new: CAT | new),
    (dict[int, list[samples.Cat]], lambda new: {"1": [CAT, CAT | new]}),
    (frozenset[samples.Cat], lambda new: [CAT | new]),
    (tuple[int, samples.Cat], lambda new: [1, CAT | new]),
    (Pair | samples.Dog, lambda new: [CAT | new, 1]),
    (Packed | samples.Dog, lambda new: [CAT | new]),
    (Pair, lambda new: [CAT | new, 1]),
    (samples.Box[samples.Cat], lambda new: {"items": [CAT | new]}),
    (samples.Row, lambda new: {"id": 1} | new),
    (Node, lambda new: {"nextNode": {"nextNode": new}}),
    (Opened | Closed, lambda new: {"type": "Closed", "id": 1} | new),
    (Lenient, lambda new: {"cat": CAT | new}),
    (deque[samples.Cat], lambda new: [CAT | new]),
    (Derived, lambda new: {"key": "a", "size": 0} | new),
    (samples.Link, lambda new: {"source": "a"} | new),
    (samples.Cat | dict, lambda new: CAT | new),
    (samples.Cat | samples.Dog, lambda new: {"$type": "Dog", "$value": CAT | new}),
    (samples.Tree, lambda new: {"label": "a", "children": [{"label": "b"} | new]}),
    (samples.User, lambda new: {"id": 1} | new),
    (samples.User | None, lambda new: {"id": 1, "homes": [new], "$unset": ["seen"]}),
    (list[samples.User], lambda new: [{"id": 1} | new]),
    (samples.Box[samples.User], lambda new: {"items": [{"id": 1} | new]}),
    (samples.User | samples.Cat | samples.Dog, lambda new: {"id": 1} | new),
    (Ignoring, lambda new: {"home": new}),
    (Allowing, lambda new: {"home": new}),
    (Mixed, lambda new: {"loose": {"1": {"home": new}}}),
    (Mixed, lambda new: {"either": {"id": 1} | new}),
    (Mixed, lambda new: {"cats": [CAT | new]}),
    (pydantic.RootModel[list[samples.Admin]], lambda new: [{"id": 1} | new]),
    (Migrating, lambda new: CAT | new),
]


def bodies(data):
    text = json.dumps(data).encode()
    return b"[%b]" % text, b'[],"kwargs":{"value":%b}' % text, b"[%b,1]" % text


def signature_for(kind):
    def take(value, other=None): ...

    take.__annotations__ = {"value": kind}
    return Signature("job", take)


@pytest.mark.parametrize(("kind", "data"), CLOSED, ids=range(len(CLOSED)))
def test_unknown_field_at_any_depth_makes_the_job_unknown(kind, data):
    signature = signature_for(kind)
    for known, unknown in zip(bodies(data({})), bodies(data(NEW)), strict=True):
        assert load_arguments(signature, known) == load_arguments(signature, known)
        with pytest.raises(
            UnknownJob, match=r"argument value: .*unknown field `new`.*Deploy a worker"
        ) as caught:
            load_arguments(signature, unknown)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("kind", "data"), CLOSED, ids=range(len(CLOSED)))
def test_stored_result_opens_without_a_field_that_its_type_has_lost(kind, data):
    load = ValueCodec("result", kind).load
    assert load(json.dumps(data(NEW)).encode()) == load(json.dumps(data({})).encode())


@pytest.mark.parametrize(
    ("kind", "data", "arrival"),
    [
        (Lenient, NEW, Lenient()),
        (Ignoring, NEW, Ignoring()),
        (Ignoring, {"cat": CAT | NEW}, Ignoring(cat=samples.Cat("Tom"))),
        (Allowing, NEW, Allowing(**NEW)),
        (
            Mixed,
            {"loose": {"1": NEW}, "Aliased": NEW},
            Mixed(loose={1: Ignoring()}, Aliased=Ignoring()),
        ),
        (Mixed, {"kept": [{"id": 1}, {}]}, Mixed(kept=[samples.Admin(id=1)])),
        (Migrating, {"title": "a"}, Migrating(name="a")),
        (samples.Box[dict[str, Any]], {"items": [NEW]}, samples.Box([NEW])),
        (TypedDict("Odd", {'"': int}), {'"': 1}, {'"': 1}),
    ],
)
def test_type_that_says_what_to_do_with_other_keys_is_obeyed(kind, data, arrival):
    signature = Signature("job", function_taking(kind))
    assert [load_arguments(signature, bodies(data)[0])[0][0] for _ in range(2)] == [
        arrival,
        arrival,
    ]


def test_what_a_model_writes_beside_its_fields_is_not_unknown():
    assert round_trip(Stamped, Stamped(id=1)) == Stamped(id=1)


def test_job_with_a_new_field_waits_for_a_new_worker_at_no_cost(server, redis):
    old, new, arrived = App(), App(), []

    @old.job(name="adopt")
    def before(cat: samples.Cat):
        arrived.append(cat)

    @new.job(name="adopt", retry=0)
    def after(cat: samples.Kitten):
        arrived.append(cat)

    after.enqueue(samples.Kitten("Tom", weeks=9))
    Worker(old, burst=True).run()
    assert [entry["error_class"] for entry in payloads_in(redis, "retry")] == [
        "sidework.UnknownJob"
    ]
    make_due(redis, "retry")
    Worker(new, burst=True).run()
    assert arrived == [samples.Kitten("Tom", weeks=9)]
