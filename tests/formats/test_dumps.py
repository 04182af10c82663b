"""What any release has stored opens whole in this one."""

import json
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from sidework import Unavailable, Worker
from tests.formats.dump import restore
from tests.formats.shop import Line, make
from tests.support import leftovers, wait_until

DUMPS = sorted(Path(__file__).parent.glob("format-*.json"))


def test_todays_format_has_a_dump(app, redis):
    Worker(app, burst=True).run()
    assert f"format-{redis.get('sidework:format')}.json" in [path.name for path in DUMPS]


def test_a_worker_leaves_a_later_format_alone(app, redis):
    app.push("job")
    redis.set("sidework:format", 99)
    with pytest.raises(Unavailable, match="Upgrade sidework"):
        Worker(app, burst=True).run()
    assert redis.llen("queue:default") == 1


@pytest.mark.parametrize("path", DUMPS, ids=lambda path: path.stem)
def test_a_dump_opens_whole(path, server, redis, raw_redis):
    frozen = json.loads(path.read_text())
    restore(raw_redis, frozen["keys"])
    shop, ids = make(server.url, trouble=False), frozen["ids"]
    app, admin = shop.app, shop.app.admin
    app.job(name="added later")(lambda label: shop.seen.append(label))

    assert admin.stats().states == frozen["counts"]
    for state, count in frozen["counts"].items():
        assert [entry.corrupt for entry in admin.jobs(state).page().entries] == [None] * count
    assert all(
        admin.job(entry.id).traceback[0].startswith("shop.py:")
        for entry in admin.jobs("dead").page().entries
    )
    assert app.handle(ids["result"]).result(0) == date(2030, 1, 1)
    assert shop.once.enqueue("unique").id == ids["unique"]
    assert shop.debounced.enqueue("new").id == ids["debounced"]
    assert [call.schedule for call in admin.periodic()] == ["@yearly (UTC)"]

    admin.resume("held")
    for state in ("scheduled", "retry", "dead"):
        assert admin.jobs(state).retry().moved == frozen["counts"][state]
    redis.zadd(
        "sidework:timers", dict.fromkeys(redis.zrange("sidework:timers", 0, -1), 0)
    )  # However young the dump.
    with Worker(app, queues=["default", "held"]):
        wait_until(lambda: not any(admin.stats().states.values()), timeout=30)

    expected = [
        *("batch succeeded", "last stage", "new", "scheduled", "suspect", "unique", "unknown"),
        *[
            ("dead", 1),
            ("member", 1),
            ("retried", 1),
            ("paced", 2),
            ("single", 1),
            ("single", 2),
            ("single", 3),
        ],
        *[
            ("long", UUID(int=7), "b"),
            ("long", UUID(int=7), "c"),
            ("stage", [date(2030, 1, 3), date(2030, 1, 4)]),
        ],
        ("typed", [Line("é", Decimal("1.10"))], UUID(int=1), {"tenant": 5}),
    ]
    assert sorted(repr(each) for each in shop.seen if each != "tick") == sorted(map(repr, expected))
    assert [admin.batch(ids[name]).state for name in ("batch", "chain")] == ["succeeded"] * 2
    assert leftovers(redis) == []
