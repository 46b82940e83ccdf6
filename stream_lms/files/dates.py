"""Dates as people write them, respelt as ISO 8601 for the engine."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from .options import DateOrder

_DATE = (
    r"\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)|\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    r"|(?:\d{1,2}\.?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9}\.?[- ]\d{1,2})[.,]?[- ](?:\d{4}|\d\d)"
)
_DATE_AND_TIME = rf"^(?P<date>{_DATE})(?:(?:T|,? +)(?P<time>\d{{1,2}}[:.]\d\d.*))?$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[-+:.\dZ]*)?$"
_TIME = re.compile(r"(\d+)[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)? ?([AP]M)? ?(.*)", re.IGNORECASE)

_ORDERED: dict[DateOrder, tuple[str, ...]] = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_UNAMBIGUOUS = (
    "%Y %m %d",
    *(f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
)


def needs_respelling(sample: pa.Array) -> bool:
    """Whether most cells are dates, and not all of those are ISO already."""
    dates = pc.extract_regex(sample, _DATE_AND_TIME).drop_null().field("date").to_pylist()
    real = sum(any(_iso_date(date, order) for order in _ORDERED) for date in dates)
    return 2 * real > len(sample) and pc.match_substring_regex(sample, _ISO).true_count < real


def order_evidence(cells: pa.Array) -> tuple[DateOrder | None, list[str]]:
    """The one order that reads every date; failing that, dates that show why there is none."""
    dates = pc.unique(pc.extract_regex(cells, _DATE_AND_TIME).drop_null().field("date")).to_pylist()
    readings = {date: {order: _iso_date(date, order) for order in _ORDERED} for date in dates}
    if not _last_number_varies_most(dates):
        for reading in readings.values():
            del reading["ymd"]
    readings = {date: reading for date, reading in readings.items() if any(reading.values())}
    fitting = [order for order in _ORDERED if all(r.get(order) for r in readings.values())]
    if len(fitting) == 1:
        return fitting[0], []
    if not fitting:
        misfits = ([d for d, r in readings.items() if not r[order]] for order in ("dmy", "mdy"))
        return None, [dates[0] for dates in misfits]
    doubtful = [date for date, r in readings.items() if len({r[order] for order in fitting}) > 1]
    if doubtful and fitting == ["dmy", "mdy"] and all("." in date for date in doubtful):
        return "dmy", []  # wherever dates are written with points, the day comes first
    return None, doubtful[:1]


def respell(cells: pa.Array, order: DateOrder) -> pa.Array:
    """ISO text. A cell that is no date stays as it is, for the engine to reject."""
    parts = pc.extract_regex(cells, _DATE_AND_TIME)
    date = _map_distinct(pc.struct_field(parts, "date"), lambda text: _iso_date(text, order))
    time = _map_distinct(pc.struct_field(parts, "time"), _iso_time)
    return pc.coalesce(pc.binary_join_element_wise(date, time, ""), cells)


def _map_distinct(cells: pa.Array, function: Callable[[str], str | None]) -> pa.Array:
    encoded = cells.dictionary_encode()
    values = [function(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(values, pa.string()).take(encoded.indices)


def _fields(date: str) -> list[str]:
    return re.split(r"[-/., ]+", date)


def _last_number_varies_most(dates: list[str]) -> bool:
    """The sign that 24/01/31 may have its year first."""
    fields = [_fields(date) for date in dates]
    return len({f[-1] for f in fields}) > len({f[0] for f in fields})


@lru_cache(maxsize=4096)
def _iso_date(date: str, order: DateOrder) -> str | None:
    text = " ".join(_fields(date))
    for spelling in (*_ORDERED[order], *_UNAMBIGUOUS):
        with suppress(ValueError):
            return datetime.strptime(text, spelling).date().isoformat()
    return None


def _iso_time(time: str) -> str | None:
    match = _TIME.fullmatch(time)
    if match is None:
        return None if time else ""
    hour, minute, second, fraction, half, zone = match.groups("")
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone = "Z" if zone in ("UTC", "GMT") else zone
    return f"T{hours:02}:{minute}:{second or '00'}{fraction and '.' + fraction}{zone}"
