"""Times as people and programs write them, as seconds since 1970 on the clock as written."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from math import inf, nan
from operator import attrgetter, itemgetter, sub
from typing import Any, Literal

import numpy as np

from ...arrays import Floats
from ...errors import UserError

DateOrder = Literal["dmy", "mdy", "ymd"]

DAY = 86_400
EPOCH = datetime(1970, 1, 1)
MONDAY = 4 * DAY  # a time of day that has no date lies on 1970-01-05
UNIX = "%s"
# Unless its field is declared a time, a number is Unix time only from 1990 to 2100.
_EARLIEST, _LATEST = 631_152_000, 4_102_444_800
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days from the end of 1899

_DATE = (
    r"\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)|\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    r"|(?:\d{1,2}\.?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9}\.?[- ]\d{1,2})[.,]?[- ](?:\d{4}|\d\d)"
    r"|(?:1[6-9]|20)\d\d[-/](?:0[1-9]|1[0-2])|[A-Za-z]{3,9}[- ](?:1[6-9]|20)\d\d"
)
DATE_AND_TIME = re.compile(
    rf"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?P<date>{_DATE})"
    r"(?:(?:T|,? +)(?P<time>\d{1,2}[:.]\d\d.*))?$"
)
_TIME = re.compile(r"(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)? ?([AP]M)? ?(.*)", re.IGNORECASE)
_BASIC_ISO = re.compile(r"\d{8}T\d{4}")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d|\d:\d\d(?::\d\d| ?[AaPp][Mm])")  # 4:30 may be a length
_FULL_YEAR = re.compile(r"\d{4}")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?")
_LIKE_A_TIME = re.compile(
    r"\d\d:\d\d:\d\d|^(?:\d{4}\W?[QWM]\d\d?|Q[1-4]\W\d{4}|\d\d?([-/])\d\d?\1\d\d(?: .*)?)$"
    r"|^(?:\d\d?\W?)?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\W?\d\d(?:\d\d)?\b"
)

_CALENDAR_NAMES = {"date", "datetime", "timestamp", "month", "period", "yearmonth", "yyyymm"}
_CLOCK_NAMES = {"time", "ts", "t", "dt", "ds", "at", "epoch", "unix", "day", "hour"}
_CLOCK_NAMES |= {"created", "updated", "modified", "unixtime", "eventtime", "datehour", "when"}


@lru_cache(maxsize=2**14)
def _name_parts(name: str) -> frozenset[str]:
    return frozenset(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)))


def named_like_a_time(name: str) -> bool:
    """True of `ts`, `eventTime` and `created_at`, but not of `runtime`."""
    parts = _name_parts(name)
    return not (parts.isdisjoint(_CLOCK_NAMES) and parts.isdisjoint(_CALENDAR_NAMES))


def time_hint(name: str, value: str | float) -> str | None:
    """A notice for a value that was not read as a time, if it or its field's name suggests one."""
    if isinstance(value, str):
        named = named_like_a_time(name) and len(re.findall(r"\d", value)) >= 4
        likely = named or bool(_LIKE_A_TIME.search(value))
    else:
        # Smaller numbers are a month, an hour or a count of seconds, and are right as they are.
        least = 1e7 if _name_parts(name).isdisjoint(_CALENDAR_NAMES) else 1e4
        likely = named_like_a_time(name) and value >= least
        value = repr(float(value)).removesuffix(".0")
    if not likely:
        return None
    return (
        f"{name!r} looks like dates or times ({value!r:.40}), but is not taken as a time. Give its "
        "spelling with --time-format, such as %d/%m/%y. ISO 8601 (2024-01-31T10:00) always works."
    )


def seconds(time: datetime) -> float:
    if time.tzinfo is not None:
        time = datetime.combine(time, time.time())
    return (time - EPOCH).total_seconds()


def read_iso(text: str) -> float:
    """NaN unless the text starts as 2024-01-31 does, and is ISO 8601 throughout."""
    try:
        return seconds(datetime.fromisoformat(text)) if text[4:5] == "-" else nan
    except ValueError:
        return nan


def read_all_iso(texts: list[Any]) -> Floats | None:
    """`read_iso` for a whole column, if all of it is such text in one zone."""
    try:
        times = list(map(datetime.fromisoformat, texts))
    except (TypeError, ValueError):
        return None
    zones = set(map(attrgetter("tzinfo"), times))
    if len(zones) != 1 or set(map(itemgetter(4), texts)) != {"-"}:
        return None
    since = map(sub, times, repeat(EPOCH.replace(tzinfo=zones.pop())))
    return np.fromiter(map(timedelta.total_seconds, since), np.float64, len(times))


def date_parts(date: str) -> list[str]:
    return re.split(r"[-/., ]+", date)


@lru_cache(maxsize=4096)
def iso_date(date: str, order: DateOrder) -> str | None:
    """`order` counts only where the date itself does not show it."""
    parts = date_parts(date)
    fields: str = order
    if parts[0].isalpha():
        fields = "mdy" if len(parts) == 3 else "my"
    elif parts[1].isalpha() or len(parts[0]) == 4:
        fields = "dmy" if parts[1].isalpha() else "ymd"
    try:
        spelling = " ".join(map(_directive, fields, parts))
        return datetime.strptime(" ".join(parts), spelling).date().isoformat()
    except ValueError:
        return None


def _directive(field: str, part: str) -> str:
    if part.isalpha():
        return "%b" if len(part) == 3 else "%B"
    return "%Y" if field == "y" and len(part) == 4 else "%" + field


def iso_time(time: str) -> str | None:
    """What follows the date in ISO 8601."""
    match = _TIME.fullmatch(time)
    if match is None:
        return None if time else ""
    hour, minute, second, fraction, half, zone = match.groups("")
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone = "Z" if zone in ("UTC", "GMT") else zone
    return f"T{hours:02}:{minute}:{second or '00'}{fraction and '.' + fraction}{zone}"


def _parsed(date: str | None, time: str | None = "") -> float:
    if date is None or time is None:
        return nan
    if time.startswith("T24:00:00"):  # the midnight that ends the day
        return _parsed(date, f"T00{time[3:]}") + DAY
    try:
        return seconds(datetime.fromisoformat(date + time))
    except ValueError:
        return nan


def read_written(text: str) -> tuple[float, float]:
    """The time if days come before months, and the time if they come after. NaN for neither."""
    if _BASIC_ISO.match(text):
        return (_parsed(text),) * 2
    if _TIME_OF_DAY.match(text):
        return (MONDAY + _parsed("1970-01-01", iso_time(text)) % DAY,) * 2
    match = DATE_AND_TIME.match(text)
    if match is None or not _FULL_YEAR.search(date := match["date"]):
        return nan, nan
    clock = iso_time(match["time"] or "")
    # Wherever dates are written with points, the day comes first.
    other: DateOrder = "dmy" if "." in date else "mdy"
    return _parsed(iso_date(date, "dmy"), clock), _parsed(iso_date(date, other), clock)


class Pattern:
    """The spelling that `--time-format` gives."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        try:
            sample = datetime(2024, 12, 31, 23, 59, 59, tzinfo=UTC).strftime(pattern)
            if datetime.strptime(sample, pattern) == datetime.strptime("", ""):
                raise ValueError("it has no directive")
        except (ValueError, re.error) as error:
            raise UserError(
                f"--time-format takes a pattern such as %d/%m/%y or {UNIX}, "
                f"not {pattern!r}: {error}."
            ) from None
        self.digits = len(sample) if sample.isdigit() else 0

    def read(self, text: str) -> float:
        try:
            time = datetime.strptime(text, self._pattern)
        except ValueError:
            return nan
        dated = time.date() != date(1900, 1, 1)  # strptime's default
        return seconds(time) if dated else MONDAY + seconds(time) % DAY

    def read_number(self, number: float) -> float:
        """A number has lost its leading zeros, without which 01022024 is the 10th of February."""
        return self.read(f"{number:0{self.digits}.0f}") if number.is_integer() else nan


def unix_seconds(number: Any) -> Any:
    """From seconds, milliseconds, microseconds or nanoseconds; a float or an array of them."""
    size = abs(number)
    return number / 1000 ** (1 * (size >= 1e11) + 1 * (size >= 1e14) + 1 * (size >= 1e17))


def is_unix(seconds: Any, always: bool) -> Any:
    """Whether a number that is no compact date is taken as these seconds."""
    return abs(seconds) < inf if always else (seconds >= _EARLIEST) & (seconds < _LATEST)


def may_be_compact(number: Any) -> Any:
    """Whether it is a date serial, or starts as a year does and has 6, 8 and so on to 14 digits."""
    found = (number >= _SERIAL_OF_1970 + _EARLIEST / DAY) & (
        number < _SERIAL_OF_1970 + _LATEST / DAY
    )
    for scale in (1e4, 1e6, 1e8, 1e10, 1e12):
        found |= (number >= 19 * scale) & (number < 21 * scale)
    return found


def read_compact(number: float, name: str) -> float:
    """The time that 2024013110, or a spreadsheet's 45322, stands for in this field, or NaN."""
    if number < 1e5:
        is_date = not _name_parts(name).isdisjoint(("date", "datetime"))
        return float(round(DAY * (number - _SERIAL_OF_1970))) if is_date else nan
    digits = _COMPACT.fullmatch(repr(number).removesuffix(".0"))
    if digits and (digits[3] or not _name_parts(name).isdisjoint(_CALENDAR_NAMES)):
        year, month, day, *clock = (int(part) for part in digits.groups("0"))
        with suppress(ValueError):
            midnight = datetime(year, month, day if digits[3] else 1)
            if clock[0] <= 24 and max(clock) < 60:
                return seconds(midnight) + 3600 * clock[0] + 60 * clock[1] + clock[2]
    return nan
