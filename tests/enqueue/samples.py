"""Types of the sort that an app would pass to its jobs."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import msgspec
import pydantic

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Status(enum.StrEnum):
    OPEN = "open"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Paper(enum.Enum):
    A4 = (210, 297)
    ROLL = 0.5


class SafeString(str):
    def __str__(self):
        return self


@dataclass(frozen=True)
class Cat:
    name: str


@dataclass(frozen=True)
class Dog:
    name: str


@dataclass(frozen=True)
class Kitten(Cat):
    weeks: int = 0


@dataclass
class Tree:
    label: str | UUID
    children: "list[Tree | Cat]" = field(default_factory=list)


@dataclass
class Box(Generic[T]):
    items: list[T]


@dataclass
class Positive:
    number: int

    def __post_init__(self):
        assert self.number > 0


class Point(NamedTuple):
    x: int
    y: float


class Reference(NamedTuple):
    table: str
    key: str | UUID


class Row(TypedDict):
    id: int
    price: NotRequired[Decimal]


class Link(TypedDict):
    source: str | UUID
    target: NotRequired[str | UUID]


class Event(msgspec.Struct):
    key: str | UUID


class Meeting(msgspec.Struct, frozen=True):
    start: datetime


class Stock(pydantic.BaseModel):
    count: int = pydantic.Field(1, gt=0)
    code: str = pydantic.Field("a", max_length=2)
    price: float = 1.0
    extra: Any = None


class Shouted(pydantic.BaseModel):
    word: str

    @pydantic.field_validator("word")
    @classmethod
    def shout(cls, word):
        return word.upper()


class Address(pydantic.BaseModel):
    city: str = ""
    zip: str | None = None


class User(pydantic.BaseModel):
    id: int
    seen: datetime | None = None
    homes: list[Address] = []


class Admin(pydantic.BaseModel):
    id: int


class Aliased(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")
    full_name: str = pydantic.Field(serialization_alias="fullName")


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


UserId = NewType("UserId", int)
Pet = NewType("Pet", Cat | Dog)
