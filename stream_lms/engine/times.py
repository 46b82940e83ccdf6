"""Dates and times as people write them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from operator import attrgetter

import numpy as np

from ..arrays import Floats

DAY = 86_400

_DATE = (
    r"\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)|\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    r"|(?:\d{1,2}\.?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9}\.?[- ]\d{1,2})[.,]?[- ](?:\d{4}|\d\d)"
)
DATE_AND_TIME = re.compile(
    rf"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?P<date>{_DATE})"
    r"(?:(?:T|,? +)(?P<time>\d{1,2}[:.]\d\d.*))?$"
)
_TIME = re.compile(r"(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)? ?([AP]M)? ?(.*)", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]|$)")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d|\d:\d\d(?::\d\d| ?[AaPp][Mm])")  # 4:30 may be a length
_FULL_YEAR = re.compile(r"\d{4}")

_ORDERED = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_UNAMBIGUOUS = (
    "%Y %m %d",
    *(f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
)


def date_parts(date: str) -> list[str]:
    return re.split(r"[-/., ]+", date)


@lru_cache(maxsize=4096)
def iso_date(date: str, order: str) -> str | None:
    text = " ".join(date_parts(date))
    for spelling in (*_ORDERED[order], *_UNAMBIGUOUS):
        with suppress(ValueError):
            return datetime.strptime(text, spelling).date().isoformat()
    return None


def iso_time(time: str) -> str | None:
    """What follows the date in ISO 8601."""
    match = _TIME.fullmatch(time)
    if match is None:
        return None if time else ""
    hour, minute, second, fraction, half, zone = match.groups("")
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone = "Z" if zone in ("UTC", "GMT") else zone
    return f"T{hours:02}:{minute}:{second or '00'}{fraction and '.' + fraction}{zone}"


def _parsed(date: str | None, time: str | None = "") -> datetime | None:
    if date is None or time is None:
        return None
    try:
        if time.startswith("T24:00:00"):  # the midnight that ends the day
            return datetime.fromisoformat(f"{date}T00{time[3:]}") + timedelta(days=1)
        return datetime.fromisoformat(date + time)
    except (ValueError, OverflowError):
        return None


def readings(word: str) -> tuple[datetime | None, datetime | None]:
    """The time if days come before months, and the time if they come after."""
    if _ISO_DATE.match(word) and (time := _parsed(word)):
        return time, time
    if _TIME_OF_DAY.match(word):
        time = _parsed("2024-01-01", iso_time(word))
        time = time and time.replace(day=1)  # a Monday
        return time, time
    match = DATE_AND_TIME.match(word)
    if match is None or not _FULL_YEAR.search(date := match["date"]):
        return None, None
    clock = iso_time(match["time"] or "")
    # Wherever dates are written with points, the day comes first.
    other = "dmy" if "." in date else "mdy"
    return _parsed(iso_date(date, "dmy"), clock), _parsed(iso_date(date, other), clock)


def clocks(times: dict[int, datetime], size: int) -> Floats:
    """Seconds since Monday 00:00 on the clock as written, at these places among NaNs."""
    values = list(times.values())
    micros = np.fromiter(map(datetime.weekday, values), np.int64, len(values))
    for unit, in_larger in (("hour", 24), ("minute", 60), ("second", 60), ("microsecond", 10**6)):
        micros = micros * in_larger + np.fromiter(map(attrgetter(unit), values), np.int64)
    seconds = np.full(size, np.nan)
    seconds[list(times)] = micros / 10**6
    return seconds
