"""What a column shows about its numbers: that they are numbers, their unit, their decimal mark."""

import re
from collections import Counter
from contextlib import suppress
from math import isnan

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.values.numbers import DecimalMark, marked_number, plain_number

TELLING_CELLS = 100
_UNIT = re.compile(r"(.*\d\)?)( ?[^\d\s.,:/()-][^\s,:]{0,7})")
_CURRENCY = re.compile("[$€£¥₹]")
_EITHER_MARK = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}([^\d.,].*)?$"


def _is_number(cell: str) -> bool:
    return not (isnan(marked_number(cell, "point")) and isnan(marked_number(cell, "comma")))


def _unit(cell: str) -> str | None:
    """What follows the cell's number: "" for nothing, None if it has no number. K is 1,000."""
    if cell[:1].isalpha():
        return "" if cell.lower() in ("inf", "infinity") else None
    if not isnan(plain_number(cell)):
        return ""
    if _is_number(cell):
        return "K" if cell[-1].isalpha() else ""
    parts = _UNIT.fullmatch(cell)
    return parts[2] if parts and _is_number(parts[1]) else None


def looks_numeric(cell: str) -> bool:
    return _unit(cell) is not None


def unit_of(sample: list[str]) -> str | None:
    """The unit, perhaps empty, with which most cells are numbers. None for a column of text."""
    units: Counter[str | None] = Counter()
    for cell, count in Counter(sample).items():
        units[_unit(cell)] += count
    if len(set(_CURRENCY.findall("".join(sample)))) > 1:
        return None
    # 60.58K is a volume among numbers, but 4K is a category beside HD.
    if 2 * units[""] > len(sample) or units[""] + units["K"] > 0.95 * len(sample):
        return ""
    # Mixed units, or sizes such as 2XL and 3XS, are not one quantity.
    named = units.keys() - {"", None}
    if len(named) == 1 and "K" not in named and 2 * units[None] < len(sample):
        return named.pop()
    return None


def mark_evidence(cells: pa.Array, unit: str) -> tuple[DecimalMark | None, list[str]]:
    """The decimal mark that the cells show; failing that, cells that could be read either way."""
    marked = cells.filter(pc.match_substring_regex(cells, r"[.,]\d"))
    either = pc.match_substring_regex(marked, _EITHER_MARK)
    lead = 0
    for cell in marked.filter(pc.invert(either))[:TELLING_CELLS].to_pylist():
        point, comma = (marked_number(cell.removesuffix(unit), m) for m in ("point", "comma"))
        lead += (point == point) - (comma == comma)
    if lead:
        return "point" if lead > 0 else "comma", []
    doubtful = marked.filter(either)
    # What writes 946 without decimals would not write 1,360 for 1.36.
    if _some(doubtful, r",\d\d0") and _some(cells, r"^[^\d.,]*\d{3}([^\d.,].*)?$"):
        return "point", []
    return None, doubtful[:TELLING_CELLS].to_pylist()


def parse(cells: pa.Array, mark: DecimalMark, unit: str) -> pa.Array:
    """Float64 values, null where a cell is not a number."""
    if mark == "point" or not pc.match_substring(cells, ".").true_count:
        with suppress(pa.ArrowInvalid):
            pointed = cells if mark == "point" else pc.replace_substring(cells, ",", ".")
            return pointed.cast(pa.float64())

    def read(cell: str) -> float | None:
        number = plain_number(cell)
        if isnan(number) or (mark == "comma" and "." in cell):
            number = marked_number(cell.removesuffix(unit), mark)
        return number if number == number else None

    encoded = cells.dictionary_encode()
    distinct = pa.array(map(read, encoded.dictionary.to_pylist()), pa.float64())
    return distinct.take(encoded.indices)


def _some(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(cells, pattern).true_count)
