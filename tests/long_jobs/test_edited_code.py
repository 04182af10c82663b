"""A deploy changes a job's code while it is under way. No loop may get another's cursor."""

import json
import textwrap

import pytest

import sidework
from sidework.features.resumable.foreign_cursors import start_from_sidekiq
from tests.support.payloads import raw_payload
from tests.support.workers import run_burst

SOURCES = ["ids", "lambda last: ids[last or 0 :], cursor=lambda n: n"]
MAIL = "for n in job.each(SOURCE):\n    mail(n)\n"
TEXT = "for n in job.each(SOURCE):\n    text(n)\n"
SEND = "def send(how):\n    for n in job.each(SOURCE):\n        how(n)\n"
NESTED = "for row in job.each([1]):\n" + textwrap.indent(MAIL, "    ")
ALL, REST = [1, 2, 3, 4], [3, 4]

# The old code stops at its third mail.
# Each entry has the new code, and the mails and texts that it must send.
EDITS = {
    "none": (MAIL, MAIL, REST, []),
    "code around": (MAIL, "# Why.\nlimit = 5\n\n" + MAIL + "str(limit)\n", REST, []),
    "a line in the body": (MAIL, MAIL + "    str(n)\n", REST, []),
    "a loop in front": (MAIL, TEXT + MAIL, REST, ALL),
    "another source in front": (MAIL, TEXT.replace("SOURCE", "[1, 2, 3, 4]") + MAIL, REST, ALL),
    "a loop removed": (MAIL + TEXT, TEXT, [], ALL),
    "loops swapped": (MAIL + TEXT, TEXT + MAIL, REST, ALL),
    "a loop replaced": (MAIL, TEXT, [], ALL),
    "the same loop twice": (MAIL, MAIL + MAIL, ALL + ALL, []),
    "calls of a helper swapped": (
        SEND + "send(mail)\nsend(text)",
        SEND + "send(text)\nsend(mail)",
        REST,
        ALL,
    ),
    "a plain loop reordered": (
        "for how in (mail, text):\n    send(how)",
        "for how in (text, mail):\n    send(how)",
        REST,
        ALL,
    ),
    "code around nested loops": (NESTED, "str(1)\n" + NESTED, REST, []),
}


def define(app, name, body, source, is_async, **names):
    """A job whose function has that body. It is compiled from text, as after a deploy."""
    body = (SEND + body if body.startswith("for how") else body).replace("SOURCE", source)
    code = "def walk():\n    job = sidework.current()\n" + textwrap.indent(body, "    ")
    if is_async:
        for word in ("n in job.", "row in job."):
            code = code.replace(f"for {word}", f"async for {word}a")
        code = code.replace("def ", "async def ").replace("  send(", "  await send(")
    names |= {"sidework": sidework, "ids": ALL}
    exec(code, names)
    return app.job(names["walk"], name=name.replace(" ", "_"), retry=0)


@pytest.mark.parametrize(("source", "is_async"), [(SOURCES[0], False), (SOURCES[1], True)])
def test_a_loop_keeps_its_own_cursor_or_starts_over(server, app, redis, source, is_async):
    sent = {name: ([], []) for name in EDITS}
    later = sidework.App(server.url)

    for name, (old, new, _, _) in EDITS.items():
        mails, texts = sent[name]

        def mail(n, mails=mails):
            assert n < 3 or not is_old
            mails.append(n)

        def text(n, texts=texts):
            texts.append(n)

        for each, body in ((app, old), (later, new)):
            job = define(each, name, body, source, is_async, mail=mail, text=text)
        job.enqueue()
    is_old = True
    run_burst(app)
    is_old = False
    for raw, _ in redis.zpopmin("dead", 100):
        redis.lpush("queue:default", raw)
    run_burst(later)
    assert sent == {name: ([1, 2, *mails], texts) for name, (_, _, mails, texts) in EDITS.items()}


def test_release_0_1_finds_no_position_under_a_loops_number(app, redis):
    define(app, "walk", TEXT + NESTED, "ids", False, mail=lambda n: 1 / (3 - n), text=str).enqueue()
    run_burst(app)
    (key,) = redis.keys("it-*")
    assert all("-" in path for path in json.loads(redis.hget(key, "positions")))
    assert redis.hget(key, "c") == "null"  # Ruby could not tell which loop a cursor is for.


@pytest.mark.parametrize(
    "state",
    [
        {"ex": 1, "c": 4, "rt": 0.25},  # Active Record's iterator, after id 3.
        {"ex": 1, "c": '["2024-01-01", 4]', "rt": 0},
        {"ex": "x", "c": "{"},
        {
            "version": 3,
            "c": 3,
            "latest": "/0",
            "positions": '{"/0":[3,"",false,"abc:2"]}',
        },  # Other code.
        {
            "version": 2,
            "c": 4,
            "latest": "",
            "positions": '{"":[4,"",false,""],"/0":[4,"",false,""]}',
        },
    ],
    ids=range(5),
)
def test_a_cursor_of_unknown_meaning_is_not_used(app, redis, state):
    seen = {"keyed": [], "by hand": []}

    @app.job(name="keyed")
    def keyed():
        for id in sidework.current().each(
            lambda last: range((last or 0) + 1, 7), cursor=lambda id: id
        ):
            seen["keyed"].append(id)

    @app.job(name="by_hand")
    def by_hand():
        seen["by hand"].append(sidework.current().cursor)

    for name in ("keyed", "by_hand"):
        redis.hset(f"it-{name}", mapping=state)
        redis.lpush(
            "queue:default",
            raw_payload(name, jid=name, ties={"state": True} if "version" in state else {}),
        )
    run_burst(app)
    assert seen == {"keyed": [1, 2, 3, 4, 5, 6], "by hand": [None]}
    assert redis.keys("it-*") == []


@pytest.mark.parametrize(
    ("cursor", "items", "is_argument", "start"),
    [
        (b"4", [1, 2, 3, 4, 5, 6], True, 3),
        (b"4", [{"id": n} for n in range(1, 7)], False, 3),
        (b"4", range(1, 7), False, 3),
        (b"2", ["a", "b", "c"], True, 2),
        (b"2", ["a", "b", "c"], False, 0),
        (b"9", ["a", "b", "c"], True, 0),
        (b"-1", range(3), False, 0),
        (b"true", range(3), False, 0),
    ],
)
def test_sidekiqs_cursor_may_be_an_index_or_an_id(cursor, items, is_argument, start):
    assert start_from_sidekiq(cursor, items, [items] if is_argument else []) == start


def test_the_item_of_a_plain_loop_may_raise_for_an_attribute_that_it_lacks(app):
    class Record(dict):
        __getattr__ = dict.__getitem__

    seen = []

    @app.job(name="walk", retry=0)
    def walk():
        for record in (Record(id=1, rows=[1, 2]), Record(rows=[3])):
            for row in sidework.current().each(record.rows):
                seen.append(row)

    walk.enqueue()
    run_burst(app)
    assert seen == [1, 2, 3]
