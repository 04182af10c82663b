"""Random annotations with random values."""

import dataclasses
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Union
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from sidework import ArgumentError
from sidework.serialization.arguments import Signature
from sidework.serialization.codec import MAX_NESTING
from sidework.serialization.equality import difference
from tests.enqueue import samples
from tests.enqueue.serializing import (
    UNANNOTATED,
    dump_arguments,
    function_taking,
    load_arguments,
    round_trip,
)

seeded = settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
)

# Text that other types are written as, so that unions have something to confuse.
LOOKALIKES = [
    "red",
    "open",
    "1",
    "1.5",
    "YQ==",
    "",
    "2030-01-02",
    "2030-01-02T00:00:00",
    "P1D",
    "A4",
    str(UUID(int=1)),
]
texts = st.sampled_from(LOOKALIKES) | st.text(st.characters(codec="utf-8"), max_size=5)
integers = st.integers(0, 3) | st.integers()
floats = st.sampled_from([0.0, 1.0]) | st.floats(allow_nan=False, allow_infinity=False)
decimals = st.decimals(allow_nan=False)
keys = texts | st.uuids()
repeated_hour = st.builds(
    datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin")).replace, fold=st.integers(0, 1)
)
datetimes = repeated_hour | st.datetimes(timezones=st.sampled_from([None, UTC]))
cats = st.builds(samples.Cat, texts)


def json_containers(inner):
    marker = st.fixed_dictionaries(
        {"$type": st.sampled_from(["Cat", "str", "UUID", "dict"]), "$value": inner}
    )
    return (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts | st.just("name"), inner, max_size=3)
        | marker
    )


plain_json = st.recursive(
    st.none() | st.booleans() | integers | floats | texts, json_containers, max_leaves=6
)

KEYS = {
    str: texts,
    int: integers,
    UUID: st.uuids(),
    date: st.dates(),
    samples.Colour: st.sampled_from(samples.Colour),
}
HASHABLE = {
    **KEYS,
    bool: st.booleans(),
    float: floats,
    type(None): st.none(),
    bytes: st.binary(max_size=4),
    Decimal: decimals,
    timedelta: st.timedeltas(),
    Path: st.builds(Path, texts),
    samples.Status: st.sampled_from(samples.Status),
    samples.Level: st.sampled_from(samples.Level),
    samples.Paper: st.sampled_from(samples.Paper),
    samples.UserId: integers,
    Literal["red", 1]: st.sampled_from(["red", 1]),
    samples.Cat: cats,
    samples.Dog: st.builds(samples.Dog, texts),
    samples.Kitten: st.builds(samples.Kitten, texts),
    samples.Point: st.builds(samples.Point, integers, floats),
    samples.Reference: st.builds(samples.Reference, texts, keys),
}
LEAVES = {
    **HASHABLE,
    datetime: datetimes,
    dict[str, Any]: json_containers(plain_json).filter(lambda value: isinstance(value, dict)),
    samples.Row: st.fixed_dictionaries({"id": integers}, optional={"price": decimals}),
    samples.Link: st.fixed_dictionaries({"source": keys}, optional={"target": keys}),
    samples.Tree: st.recursive(
        st.builds(samples.Tree, keys),
        lambda t: st.builds(samples.Tree, keys, st.lists(t | cats)),
        max_leaves=3,
    ),
    samples.Stock: st.builds(samples.Stock, count=st.integers(1), price=floats, extra=plain_json),
    samples.Admin: st.builds(samples.Admin, id=integers),
    samples.User: st.builds(samples.User, id=integers)
    | st.builds(samples.User, id=integers, seen=datetimes),
}


def union(members):
    return Union[tuple(kind for kind, _ in members)], st.one_of(values for _, values in members)  # noqa: UP007


def unions(inner):
    return st.lists(inner, min_size=2, max_size=4).map(union)


def one_of(table):
    return st.sampled_from(list(table.items()))


def containers(inner):
    return st.one_of(
        unions(inner),
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=3))),
        inner.map(lambda a: (tuple[a[0], ...], st.lists(a[1], max_size=3).map(tuple))),
        inner.map(
            lambda a: (samples.Box[a[0]], st.builds(samples.Box, st.lists(a[1], max_size=2)))
        ),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(
            lambda a, b: (dict[a[0], b[0]], st.dictionaries(a[1], b[1], max_size=3)),
            one_of(KEYS),
            inner,
        ),
    )


sets = unions(one_of(HASHABLE)).map(lambda a: (frozenset[a[0]], st.frozensets(a[1], max_size=3)))
# Each is an annotation, and a strategy for its values.
annotations = st.recursive(one_of(LEAVES) | unions(one_of(LEAVES)) | sets, containers, max_leaves=5)


def described(value, typed=True):
    """Something to compare that shows every type, and that of a time its offset and its zone."""
    if isinstance(value, datetime):
        parts = value.isoformat(), getattr(value.tzinfo, "key", None)
    elif isinstance(value, list | tuple):
        parts = [described(part, typed) for part in value]
    elif isinstance(value, frozenset) and typed:
        parts = sorted(repr(described(part)) for part in value)
    elif isinstance(value, dict):
        parts = {described(key, typed): described(part, typed) for key, part in value.items()}
    elif dataclasses.is_dataclass(value) or isinstance(value, pydantic.BaseModel):
        return type(value), described(vars(value), typed)
    else:
        parts = value
    return (type(value), parts) if typed else parts


@seeded
@given(annotations, st.data())
def test_every_value_of_an_annotation_arrives_as_it_was(annotation, data):
    kind, values = annotation
    value = data.draw(values)
    assert described(round_trip(kind, value)) == described(value)


@seeded
@given(annotations, annotations, st.data())
def test_a_value_of_any_other_type_arrives_equal_or_is_refused(annotation, other, data):
    value = data.draw(other[1] | st.sampled_from([float("nan"), float("inf"), "\ud800", object()]))
    try:
        arrival = round_trip(annotation[0], value)
    except ArgumentError as error:
        assert "argument value" in str(error)
    else:
        assert described(arrival, typed=False) == described(value, typed=False)


@seeded
@given(annotations | one_of(LEAVES), annotations | one_of(LEAVES), st.data())
def test_what_a_model_holds_arrives_equal_or_is_refused(annotation, other, data):
    try:
        model = pydantic.create_model("Holder", held=(annotation[0], ...))
    except pydantic.PydanticUserError:  # It takes no typing.TypedDict on Python 3.11.
        reject()
    value = model.model_construct(held=data.draw(annotation[1] | other[1]))
    try:
        body = dump_arguments(function_taking(model), value)
    except ArgumentError:
        return
    (arrival,), _ = load_arguments(Signature("job", function_taking(model)), body)
    assert difference(value, arrival, exact=False) is None


@seeded
@given(plain_json)
def test_plain_json_needs_no_annotation_and_is_written_as_it_is(value):
    assert described(round_trip(UNANNOTATED, value)) == described(value)
    assert json.loads(dump_arguments(function_taking(UNANNOTATED), value)) == [value]


@seeded
@given(annotations, st.data())
def test_without_an_annotation_a_value_keeps_its_type_or_is_refused(annotation, data):
    value = data.draw(annotation[1])
    try:
        arrival = round_trip(UNANNOTATED, value)
    except ArgumentError as error:
        assert "without an annotation" in str(error)
    else:
        assert described(arrival) == described(value)


@seeded
@given(st.integers(MAX_NESTING - 2, MAX_NESTING + 2), st.text('[]{}"\\', max_size=6))
def test_brackets_and_quotes_in_text_do_not_count_as_nesting(depth, text):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    try:
        dump_arguments(function_taking(UNANNOTATED), value)
    except ArgumentError:
        assert depth > MAX_NESTING
    else:
        assert depth <= MAX_NESTING
