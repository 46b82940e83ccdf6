"""Dates as people write them, respelt as ISO 8601 for the engine."""

from collections.abc import Callable
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.values.times import DATE_AND_TIME, DateOrder, date_parts, iso_date, iso_time

_DATE_AND_TIME = DATE_AND_TIME.pattern
_ISO = r"^\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d[-+:.\dZ]*)?)?$"
_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)


def needs_respelling(sample: pa.Array) -> bool:
    """Whether most cells are dates, and not all of those are ISO already."""
    if not pc.match_substring_regex(sample, _ISO).false_count:
        return False
    dates = pc.extract_regex(sample, _DATE_AND_TIME).drop_null().field("date").to_pylist()
    real = sum(any(iso_date(date, order) for order in _ORDERS) for date in dates)
    return 2 * real > len(sample) and pc.match_substring_regex(sample, _ISO).true_count < real


def order_evidence(cells: pa.Array) -> tuple[DateOrder | None, list[str]]:
    """The one order that reads every date; failing that, dates that show why there is none."""
    dates = pc.unique(pc.extract_regex(cells, _DATE_AND_TIME).drop_null().field("date")).to_pylist()
    readings = {date: {order: iso_date(date, order) for order in _ORDERS} for date in dates}
    if not _last_number_varies_most(dates):
        for reading in readings.values():
            del reading["ymd"]
    readings = {date: reading for date, reading in readings.items() if any(reading.values())}
    fitting = [order for order in _ORDERS if all(r.get(order) for r in readings.values())]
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
    """ISO text. A cell that is no date stays as it is, for the engine to name."""
    parts = pc.extract_regex(cells, _DATE_AND_TIME)
    date = _map_distinct(pc.struct_field(parts, "date"), lambda text: iso_date(text, order))
    time = _map_distinct(pc.struct_field(parts, "time"), iso_time)
    return pc.coalesce(pc.binary_join_element_wise(date, time, ""), cells)


def _map_distinct(cells: pa.Array, function: Callable[[str], str | None]) -> pa.Array:
    encoded = cells.dictionary_encode()
    values = [function(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(values, pa.string()).take(encoded.indices)


def _last_number_varies_most(dates: list[str]) -> bool:
    """The sign that 24/01/31 may have its year first."""
    fields = [date_parts(date) for date in dates]
    return len({f[-1] for f in fields}) > len({f[0] for f in fields})
