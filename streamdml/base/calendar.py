"""A column of times, as features: a trend, the weekday, and the cycles of the day and the year."""

import math
import re
from datetime import UTC, date, datetime
from typing import Any, Self

import numpy as np

from streamdml.base.validation.times import checked_time
from streamdml.base.validation.values import MISSING_WORDS, is_missing
from streamdml.errors import InputError, brief

PARTS = ("days", "weekday", "day_sin", "day_cos", "year_sin", "year_cos")
_DAY, _DAYS_IN_A_YEAR = 86_400, 365.2425
_DATES = 19000101, 21001231  # As seconds, these would be some days of 1970.
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday.
_is_iso = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?",
    re.ASCII,
).fullmatch


class TimePart(str):
    """A feature's name, such as `opened:weekday`, that remembers its column."""

    column: str
    part: str

    def __new__(cls, column: str, part: str) -> Self:
        name = super().__new__(cls, f"{column}:{part}")
        name.column, name.part = column, part
        return name

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.column, self.part


def parts_of(column: str) -> list[TimePart]:
    return [TimePart(column, part) for part in PARTS]


def is_time(value: Any) -> bool:
    """Tell whether a value is a date, or text that spells one as ISO 8601 does."""
    if isinstance(value, str):
        return bool(_is_iso(value.strip()))
    return isinstance(value, date | np.datetime64) and not is_missing(value)


def as_datetime(value: Any, column: str) -> datetime | None:
    """Return a time, or None if it is missing. A number counts from 1970, in any usual unit."""
    try:
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if is_missing(value) or (isinstance(value, str) and value.strip().lower() in MISSING_WORDS):
            return None
        if is_time(value):
            text = str(value).strip().replace("/", "-").replace(" UTC", "Z")
            return value if type(value) is datetime else datetime.fromisoformat(text)
        if not isinstance(value, str) and _DATES[0] <= value <= _DATES[1]:
            return datetime.fromisoformat(str(int(value)))
        return datetime.fromtimestamp(checked_time(value) or 0, UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        raise InputError(
            f"feature {brief(column)} is {brief(value)}, not a time such as 2026-03-01T09:30"
        ) from None


def time_values(value: Any, column: str) -> list[float]:
    """Return each of `PARTS`. All but `days` go by the time's own clock, whatever its zone."""
    if (moment := as_datetime(value, column)) is None:
        return [math.nan] * len(PARTS)
    local, offset = moment.replace(tzinfo=UTC).timestamp(), moment.utcoffset()
    whole_days, seconds = divmod(local, _DAY)
    day, year = math.tau * seconds / _DAY, math.tau * (local / _DAY / _DAYS_IN_A_YEAR % 1)
    days = (local - (offset.total_seconds() if offset else 0)) / _DAY
    weekday = (whole_days + _FIRST_WEEKDAY) % 7
    return [days, weekday, math.sin(day), math.cos(day), math.sin(year), math.cos(year)]
