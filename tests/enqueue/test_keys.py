"""Keys are stored in Redis, so every release must make the same ones."""

from datetime import date
from uuid import UUID

import pytest

from sidework.core.key_functions import adapt, digest
from sidework.serialization.arguments import Signature
from tests.enqueue import samples

DIGESTS = [
    (7, "2789a05d529f7953586c0803"),
    (("job", "é"), "733c774a87cd14fc896c830c"),
    (("job", {"b": [1.5, None], "a": {"y": True, "x": 2**70}}), "50b097276cadc4c3b25880d4"),
    (("job", {10: 1, 9: {"b", "a"}}), "ec782667e8eb2792972ee018"),
    (
        ("job", (UUID(int=7), date(2030, 1, 2), samples.Cat("Tom"), samples.Level.LOW)),
        "fa8377dfd3f5c1a840db9a79",
    ),
    (
        ("job", {"user": samples.User(id=1, homes=[samples.Address(city="Oslo")])}),
        "9a446280c2ec84f2de8566a5",
    ),
]


@pytest.mark.parametrize(("value", "expected"), DIGESTS)
def test_digest_is_the_one_that_earlier_releases_stored(value, expected):
    assert digest(value) == expected


@pytest.mark.parametrize(
    "call", [((1, 2), {}), ((1,), {}), ((1,), {"b": 2}), ((), {"b": 2, "a": 1})]
)
@pytest.mark.parametrize(
    "key", [lambda b, a: (a, b), lambda first, second: (first, second), lambda *all: all]
)
def test_key_is_the_same_however_the_arguments_are_passed(key, call):
    assert adapt(key, Signature("job", lambda a, b=2: None))(*call) == (1, 2)
