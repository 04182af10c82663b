import inspect
import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import inf, nan
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest

from sidework import App, ArgumentError, UnknownJob, Worker
from sidework.serialization.arguments import Signature
from sidework.serialization.codec import MAX_NESTING
from tests.enqueue import samples
from tests.enqueue.serializing import (
    UNANNOTATED,
    dump_arguments,
    function_taking,
    load_arguments,
    round_trip,
)
from tests.support.payloads import queued_payloads

ID = UUID(int=7)
BERLIN = ZoneInfo("Europe/Berlin")
MARKER = {"$type": "Cat", "$value": {"name": "Tom"}}

INTACT = [
    (UNANNOTATED, {"a": [1, 2.0, None, True, "é\0%b\u2028"], "big": 2**70, "empty": [{}, []]}),
    (UNANNOTATED, MARKER),
    (float, -0.0),
    (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, UTC)),
    (datetime, datetime(2030, 1, 2)),
    (date, date(2030, 1, 2)),
    (time, time(3, 4)),
    (timedelta, timedelta.min),
    (Decimal, Decimal("1.10")),
    (UUID, ID),
    (bytes, b"\xff\0"),
    (Path, Path("/a b/c")),
    (samples.Colour, samples.Colour.RED),
    (samples.Rights, samples.Rights.READ | samples.Rights.WRITE),
    (samples.Paper, samples.Paper.A4),
    (Literal["a", 1], 1),
    (Literal[samples.Colour.RED, "red"], samples.Colour.RED),
    (Literal[samples.Colour.RED, "RED"], samples.Colour.RED),
    (Literal[samples.Colour.RED, "RED"], "RED"),
    (samples.UserId, 5),
    (samples.Pet, samples.Dog("Rex")),
    (Annotated[str | UUID, {"doc": "unhashable"}], str(ID)),
    (tuple[int, str], (1, "a")),
    (tuple[int, str | UUID], (1, ID)),
    (frozenset[UUID], frozenset({ID})),
    (Set[str | UUID], {ID}),
    (Iterable[date], [date(2030, 1, 2)]),
    (deque[int], deque([1, 2])),
    (Counter[str], Counter("aab")),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (dict[int, Decimal], {1: Decimal(2)}),
    (dict[UUID, samples.Cat | samples.Dog], {ID: samples.Dog("Rex")}),
    (samples.Tree, samples.Tree(ID, [samples.Cat("Tom"), samples.Tree(str(ID))])),
    (samples.Box[UUID], samples.Box([ID])),
    (samples.Box[str | UUID], samples.Box([ID, str(ID)])),
    (samples.Point, samples.Point(1, 2.5)),
    (samples.Reference, samples.Reference("users", ID)),
    (samples.Row, {"id": 1, "price": Decimal("2.50")}),
    (samples.Link, {"source": ID}),
    (samples.Event, samples.Event(str(ID))),
    (samples.User | None, samples.User(id=1, homes=[samples.Address(city="Oslo")])),
    (samples.Aliased, samples.Aliased(userId=1, full_name="Ann")),
    (samples.Admin | samples.User, samples.User(id=1)),
    (samples.Cat | samples.Kitten, samples.Kitten("Tom")),
    (samples.Cat | dict, {"name": "Tom"}),
    (samples.Cat | dict, MARKER),
    (samples.Cat | dict, {"$type": "os.system", "$value": "true"}),
    (date | datetime, datetime(2030, 1, 2)),
    (int | samples.Level, samples.Level.LOW),
    (str | samples.Status, "open"),
    (bytes | str, b"a"),
    (Path | str, Path("a")),
    (list[int] | tuple[int, ...], (1,)),
    (list[float] | list[int], [1]),
    (set[samples.Level] | set[int], {1}),
    (dict[samples.Status, int] | dict[str, int], {"open": 1}),
]


def case_id(value):
    return None if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(("kind", "value"), INTACT, ids=case_id)
def test_value_arrives_equal_and_of_the_same_type(kind, value):
    assert repr(round_trip(kind, value)) == repr(value)


def test_all_of_them_reach_a_real_worker(app):
    arrived = {}
    for index, (kind, value) in enumerate(INTACT):

        def keep(index, value):
            arrived[index] = value

        keep.__annotations__ = function_taking(kind).__annotations__
        app.job(name=f"keep{index}")(keep).enqueue(index, value=value)
    Worker(app, burst=True).run()
    assert [repr(arrived.get(index)) for index in range(len(INTACT))] == [
        repr(value) for _, value in INTACT
    ]


@pytest.mark.parametrize(
    ("kind", "value", "arrival"),
    [
        (float, 1, 1.0),
        (str, samples.SafeString("<b>"), "<b>"),
        (str, samples.Status.OPEN, "open"),
        (dict[str, int], defaultdict(int, a=1), {"a": 1}),
        (Mapping[str, int], MappingProxyType({"a": 1}), {"a": 1}),
        (float | str | UUID, 1, 1.0),
    ],
)
def test_equal_value_arrives_as_the_annotated_type(kind, value, arrival):
    assert repr(round_trip(kind, value)) == repr(arrival)


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("kind", [datetime, datetime | str])
def test_time_in_a_repeated_hour_keeps_its_moment_and_offset(kind, fold):
    sent = datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=fold)
    assert round_trip(kind, sent).isoformat() == sent.isoformat()


SUMMER = datetime(2030, 10, 26, 12, tzinfo=BERLIN)
SECOND_TIME = datetime(2030, 10, 27, 2, 30, fold=1)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (datetime, SUMMER),
        (datetime, SECOND_TIME),
        (datetime, SECOND_TIME.replace(tzinfo=BERLIN)),
        (datetime, datetime(2030, 3, 31, 2, 30, tzinfo=BERLIN)),  # The clocks skip it.
        (time, time(9, tzinfo=BERLIN)),
        (datetime | str, SUMMER),
        (
            list[datetime],
            [SUMMER, SUMMER.astimezone(ZoneInfo("Europe/Paris")), SUMMER.astimezone(UTC)],
        ),
        (dict[datetime, tuple[int, datetime]], {SUMMER: (1, SUMMER)}),
        (frozenset[datetime], frozenset({SUMMER})),
        (samples.Box[datetime], samples.Box([SUMMER])),
        (samples.Meeting, samples.Meeting(SUMMER)),
        (samples.User, samples.User(id=1, seen=SUMMER)),
    ],
    ids=case_id,
)
def test_time_keeps_its_zone_and_fold(kind, value):
    assert repr(round_trip(kind, value)) == repr(value)


def test_zone_is_stored_beside_the_arguments_that_other_languages_read(app, redis):
    arrived = []

    @app.job
    def remind(at: datetime, **others: datetime):
        arrived.append((at + timedelta(days=1), others))

    remind.enqueue(SUMMER, until=SUMMER)
    (payload,), text = queued_payloads(redis), "2030-10-26T12:00:00+02:00"
    assert (payload["args"], payload["kwargs"]) == ([text], {"until": text})
    assert "zones" not in app.admin.job(payload["jid"]).extra
    Worker(app, burst=True).run()
    assert repr(arrived) == repr([(datetime(2030, 10, 27, 12, tzinfo=BERLIN), {"until": SUMMER})])


def test_moment_counts_where_the_workers_rules_for_the_zone_differ():
    signature, body = (
        Signature("job", function_taking(datetime)),
        b'["2030-07-01T12:00:00+05:00"],"zones":{"0":["%b",0]}',
    )
    assert (
        load_arguments(signature, body % b"Europe/Berlin")[0][0].isoformat()
        == "2030-07-01T09:00:00+02:00"
    )
    with pytest.raises(UnknownJob, match="time zone"):
        load_arguments(signature, body % b"Mars/Olympus")


@pytest.mark.parametrize(
    "text",
    [
        b'{"id":1,"seen":null,"homes":[{"city":"","zip":"1"}],"$unset":["seen","homes.0.city"]}',
        b'{"$unset": ["gone", "homes.7.zip", "id.0.x", "seen", "homes.0.city"], '
        b'"id": 1, "homes": [{"zip": "1"}]}',
    ],
)
def test_stored_list_of_unset_fields_is_read_wherever_it_stands(text):
    (user,), _ = load_arguments(Signature("job", function_taking(samples.User)), b"[%b]" % text)
    assert user.model_dump(exclude_unset=True) == {"id": 1, "homes": [{"zip": "1"}]}


def test_model_remembers_which_fields_were_set():
    patch = samples.User(id=1, homes=[samples.Address(zip=None), samples.Address(city="Oslo")])
    assert round_trip(samples.User, patch).model_dump(exclude_unset=True) == {
        "id": 1,
        "homes": [{"zip": None}, {"city": "Oslo"}],
    }


def test_model_from_another_producer_may_use_aliases():
    args, _ = load_arguments(
        Signature("job", function_taking(samples.Aliased)), b'[{"userId":1,"full_name":"Ann"}]'
    )
    assert args[0].user_id == 1


def spoilt():
    value = samples.Positive(1)
    value.number = 0
    return value


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (UNANNOTATED, (1, 2), "tuple would arrive as type list"),
        (UNANNOTATED, {1: "a"}, "keys would arrive changed"),
        (UNANNOTATED, {1: "a", "1": "b"}, "keys would arrive changed"),
        (
            UNANNOTATED,
            {"at": [datetime.now(UTC)]},
            "value['at'][0]: the datetime would arrive as type str",
        ),
        (UNANNOTATED, Decimal(1), "Decimal"),
        (UNANNOTATED, ID, "UUID"),
        (UNANNOTATED, [samples.Level.LOW], "Level would arrive as type int"),
        (UNANNOTATED, {samples.Status.OPEN: 1}, "keys would arrive as another type"),
        (UNANNOTATED, object(), "type object"),
        (UNANNOTATED, msgspec.Raw(b'1],"class":"other","x":[1'), "malformed"),
        (UNANNOTATED, [nan], "NaN"),
        (Annotated[Any, "doc"], samples.Status.OPEN, "Status"),
        (float, inf, "infinity"),
        (float | None, nan, "NaN"),
        (float, 2**53 + 1, "int would arrive as type float"),
        (str, "\ud800", "surrogate"),
        (str | UUID, "\ud800", "surrogate"),
        (dict[str, int], {"\udfff": 1}, "surrogate"),
        (int, "1", "Expected `int`, got `str`"),
        (int, True, "got `bool`"),
        (int, None, "got `null`"),
        (str, ID, "UUID would arrive as type str"),
        (bytes, "abcd", "str would arrive as type bytes"),
        (Decimal, 0.1, "float would arrive as type Decimal"),
        (Decimal, Decimal("sNaN"), "InvalidOperation"),
        (date, datetime(2030, 1, 2), "date"),
        (samples.Colour, "red", "str would arrive as type Colour"),
        (samples.Paper, (210, 297), "one of A4, ROLL"),
        (Literal["a"], "b", "Literal['a']"),
        (Sequence[int], (1,), "tuple would arrive as type list"),
        (list[str | UUID], "abc", "Expected `list`, got `str`"),
        (tuple[int, str | UUID], (1,), "Expected 2 items, got 1"),
        (dict[int | str, int], {1: 1, "1": 2}, "keys would arrive changed"),
        (samples.Cat, samples.Kitten("Tom"), "Kitten would arrive as type Cat"),
        (samples.Cat, samples.Cat(5), "$.name"),
        (samples.Cat | samples.Dog, {"name": "Tom"}, "Expected `Cat | Dog`"),
        (samples.Positive, spoilt(), "AssertionError"),
        (samples.Row, {"id": 1, "extra": 2}, "does not declare"),
        (samples.Link, {"target": ID}, "missing required field `source`"),
        (
            samples.Login,
            samples.Login(password="hunter2"),
            "value.password: it would arrive changed",
        ),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else case_id(value),
)
def test_value_that_would_change_is_refused_by_name(kind, value, cause):
    job = App().job(name="take")(function_taking(kind))
    for attempt in (
        lambda: job.enqueue(value),
        lambda: job.bind(value=value),
        lambda: job.enqueue_many([(value,)]),
    ):
        with pytest.raises(ArgumentError, match=r"^take: argument value") as caught:
            attempt()
        assert cause in str(caught.value)
        assert "hunter2" not in str(caught.value)


def changed(value, **fields):
    vars(value).update(fields)
    return value


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (str, "a", "\ud800"),
        (int, 1, True),
        (float, 1.0, nan),
        (datetime, datetime.now(UTC), datetime(2030, 1, 2, tzinfo=timezone(timedelta(seconds=7)))),
        (Any, 1, samples.Level.LOW),
        (Any, {"a": [1]}, {"a": [(1,)]}),
        (Any, {"a": 1}, {1: 1}),
        (list[float], [1.0], [1.0, inf]),
        (list[int], [1], [1, "2"]),
        (tuple[int, str], (1, "a"), (1, "a", 2)),
        (dict[str, int], {"a": 1}, {1: 1}),
        (Literal["a"], "a", "b"),
        (Annotated[int, msgspec.Meta(gt=0)], 1, 0),
        (Annotated[list[int], msgspec.Meta(max_length=1)], [1], [1, 2]),
        (samples.Cat, samples.Cat("Tom"), samples.Cat(5)),
        (list[samples.Cat], [samples.Cat("Tom")], [samples.Kitten("Tom")]),
        (samples.Positive, samples.Positive(1), spoilt()),
        (samples.Row, {"id": 1}, {}),
        (samples.Row, {"id": 1}, {"id": 1, "extra": 2}),
        (samples.User, samples.User(id=1), changed(samples.User(id=1), id="1")),
        (samples.User, samples.User(id=1), samples.User(id=10**5000)),
        (samples.User, samples.User(id=1), changed(samples.User(id=1), homes=[{"city": "Oslo"}])),
        (samples.User, samples.User(id=1), samples.User.model_construct()),
        (samples.Stock, samples.Stock(), changed(samples.Stock(), count=0)),
        (samples.Stock, samples.Stock(), changed(samples.Stock(), code="long")),
        (samples.Stock, samples.Stock(), samples.Stock(price=nan)),
        (samples.Stock, samples.Stock(), samples.Stock(extra={"at": date.min})),
        (samples.Shouted, samples.Shouted(word="a"), changed(samples.Shouted(word="a"), word="a")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_earlier_good_values_do_not_wave_a_bad_one_through(kind, good, bad):
    job = App().job(function_taking(kind))
    for bind in (job.bind, lambda value: job.bind(value=value)):
        bind(good)
        with pytest.raises(ArgumentError):
            bind(bad)


def nested(depth, leaf=0):
    for level in range(depth):
        leaf = [leaf] if level % 2 else {"k": leaf}
    return leaf


def test_nesting_is_allowed_up_to_the_limit():
    assert round_trip(UNANNOTATED, nested(MAX_NESTING, '["\\')) == nested(MAX_NESTING, '["\\')
    assert round_trip(UNANNOTATED, ["[" * 500, [[]] * 500]) == ["[" * 500, [[]] * 500]


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 5000])
def test_deeper_nesting_is_refused(depth):
    with pytest.raises(ArgumentError, match="nested over 90 levels"):
        dump_arguments(function_taking(UNANNOTATED), nested(depth))


def test_value_that_contains_itself_is_refused():
    loop, tree = [], samples.Tree("root")
    loop.append(loop)
    tree.children.append(tree)
    for kind, value in ((UNANNOTATED, loop), (samples.Tree, tree)):
        with pytest.raises(ArgumentError, match="contains itself"):
            dump_arguments(function_taking(kind), value)


def test_bad_leaf_of_a_deep_union_is_refused_without_trying_every_path():
    tree = samples.Tree(5)
    for _ in range(40):
        tree = samples.Tree("branch", [tree])
    with pytest.raises(ArgumentError):
        dump_arguments(function_taking(samples.Tree), tree)


@pytest.mark.parametrize("value", [samples.Cat("Tom"), samples.Dog("Rex")])
def test_order_of_a_unions_members_does_not_matter(value):
    assert (
        round_trip(samples.Cat | samples.Dog, value, arriving_as=samples.Dog | samples.Cat) == value
    )


def test_union_member_is_found_when_its_module_has_another_name_in_the_worker():
    in_script, imported = (make_dataclass("Dog", [("name", str)]) for _ in range(2))
    in_script.__module__, imported.__module__ = "__main__", "jobs"
    arrival = round_trip(
        list[samples.Cat] | list[in_script],
        [in_script("Rex")],
        arriving_as=list[samples.Cat] | list[imported],
    )
    assert arrival == [imported("Rex")]


def test_union_member_that_the_worker_lacks_is_not_read_as_another():
    body = dump_arguments(function_taking(samples.Cat | samples.Dog), samples.Dog("Rex"))
    with pytest.raises(UnknownJob):
        load_arguments(Signature("job", function_taking(samples.Cat | samples.Address)), body)


def test_every_kind_of_parameter_is_typed():
    def job(a: UUID, /, b: date = None, *rest: Decimal, self: Path, **others: samples.Colour): ...  # noqa: RUF013

    args, kwargs = (
        (ID, None, Decimal(1), Decimal(2)),
        {"self": Path("p"), "a": samples.Colour.RED, "x-y": samples.Colour.GREEN},
    )
    assert load_arguments(Signature("job", job), Signature("job", job).dump(args, kwargs)) == (
        args,
        kwargs,
    )
    with pytest.raises(ArgumentError, match=r"argument rest\[1\]"):
        dump_arguments(job, ID, None, Decimal(1), "x", self=Path())
    with pytest.raises(ArgumentError, match="argument shade"):
        dump_arguments(job, ID, self=Path(), shade=1)
    with pytest.raises(ArgumentError, match="keyword"):
        dump_arguments(job, ID, self=Path(), **{"\ud800": samples.Colour.RED})


def test_worker_reads_each_way_to_call_a_job_after_each_other():
    def job(a: UUID = ID, b: Decimal = Decimal(0), *, c: date = date.min): ...

    calls = [
        ((), {}),
        ((ID,), {}),
        ((ID, Decimal(1)), {}),
        ((), {"a": ID}),
        ((), {"c": date.max, "a": ID}),
    ]
    signature = Signature("job", job)
    for first in calls:
        for call in calls:
            assert [load_arguments(signature, signature.dump(*each)) for each in (first, call)] == [
                first,
                call,
            ]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {"user": 1}, "no argument 'user'. Did you mean 'user_id'?"),
        ((1,), {"delay": 5}, "Options go in .using"),
        ((), {}, "missing a required argument: 'user_id'"),
        ((1, 2), {}, "too many positional arguments. It takes: user_id."),
        ((1,), {"user_id": 1}, "multiple values"),
    ],
)
def test_call_that_does_not_fit_is_refused(args, kwargs, message):
    def send(user_id: int): ...

    with pytest.raises(ArgumentError) as caught:
        App().job(send).enqueue(*args, **kwargs)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (int, b'["secret"]'),
        (samples.Colour, b'["secret"]'),
        (samples.User, b'[{"id":"secret"}]'),
        (samples.Positive, b'[{"number":0}]'),
    ],
)
def test_worker_names_an_argument_that_does_not_fit_and_does_not_quote_it(kind, body):
    with pytest.raises(UnknownJob, match="argument value") as caught:
        load_arguments(Signature("job", function_taking(kind)), body)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "kind", [complex, Callable[[], int], list[inspect.Signature], "some words", [int]]
)
def test_annotation_that_cannot_travel_is_refused_at_decoration(kind):
    with pytest.raises(ArgumentError, match=r"argument value: .*pass an id"):
        App().job(function_taking(kind))


def test_annotation_may_name_a_class_further_down_the_module(project, redis):
    jobs = project.write(
        """
        from dataclasses import dataclass

        @dataclass
        class Order:
            line: "Line"

        @app.job
        def ship(order: Order): ...

        @app.job
        def pack(line: "Line"): ...

        @dataclass
        class Line:
            sku: str
        """
    )
    jobs.ship.enqueue(jobs.Order(jobs.Line("a")))
    jobs.pack.enqueue(jobs.Line("b"))
    assert [payload["args"] for payload in queued_payloads(redis)] == [
        [{"line": {"sku": "a"}}],
        [{"sku": "b"}],
    ]


def test_annotation_that_is_never_defined_is_refused_at_enqueue():
    @dataclass
    class Order:
        line: "Missing"  # noqa: F821

    for kind in ("Missing", Order):
        job = App().job(function_taking(kind))
        with pytest.raises(ArgumentError, match=r"'Missing' is not defined.*TYPE_CHECKING"):
            job.enqueue(1)


def test_ordinary_values_are_plain_json_for_other_languages():
    def job(a: datetime, b: Decimal, c: bytes, d: samples.Cat, e: str | UUID): ...

    body = dump_arguments(
        job, datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.5"), b"a", samples.Cat("Tom"), ID
    )
    assert json.loads(body) == ["2030-01-02T00:00:00Z", "1.5", "YQ==", {"name": "Tom"}, str(ID)]
