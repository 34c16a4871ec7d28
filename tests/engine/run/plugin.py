import dataclasses
import datetime
import decimal
import enum
import pathlib
import typing
import uuid
import zoneinfo

import pydantic

import fanfold


class Colour(enum.StrEnum):
    RED = "red"


class Point(typing.NamedTuple):
    x: int
    day: datetime.date


@dataclasses.dataclass(frozen=True, slots=True)
class Invoice:
    due: datetime.date


class Order(pydantic.BaseModel):
    price: decimal.Decimal


DAY = datetime.date(2024, 2, 29)
VALUES = [
    *(DAY, datetime.datetime(2024, 1, 1, 9, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")), datetime.time(9, 30)),
    *(datetime.timedelta(-1, 5), decimal.Decimal("1.10"), uuid.UUID(int=7), pathlib.Path("a/b"), 10**30, b"\xff"),
    *((1, (2,)), {3}, {(1, DAY): [DAY]}, Colour.RED, Point(1, DAY), Invoice(DAY), Order(price="2.50")),
]


@fanfold.workflow
async def describe(run, row, values):
    return repr([row, values])


@fanfold.workflow
async def typed_map(run, row):
    outcomes = await (await run.map(describe, [VALUES] * row["size"], {"values": VALUES})).load()
    return str(sum(outcome.value == repr([VALUES, VALUES]) for outcome in outcomes))


@fanfold.workflow
async def unstorable_map(run, row):
    await run.map(describe, [{"id": 0}] * (row["size"] - 1) + [{"handle": object()}], {})


@fanfold.workflow
async def limited(run, row):
    return (await run.query(row["text"], limits={"crm": row["most"]})).content
