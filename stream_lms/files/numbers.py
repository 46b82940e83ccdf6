"""Numbers as people write them: 1234.5, 1,234.5, 1 234,5, 12.5 kg."""

import re
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from .options import DecimalMark

MARKS: dict[DecimalMark, str] = {"point": ".", "comma": ","}
# In a column of text these are categories like any other.
MISSING_WORDS = (
    *("", "-", "--", "?", ".", r"\N", "#N/A", "<NA>", "NA", "na", "N/A", "n/a"),
    *("NaN", "nan", "NAN", "NULL", "Null", "null", "None", "none"),
)


def _spelling(mark: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"


_SPELLINGS: dict[DecimalMark, str] = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}
_NUMBER = "|".join(_SPELLINGS.values())
_WITH_UNIT = re.compile(rf"-?([$€£¥₹] ?)?(?:{_NUMBER})( ?[^\d\s.,:/()-][^\s,:]{{0,7}})?")


@dataclass(frozen=True, slots=True)
class Unit:
    """What every number of a column is written with, such as `$` before or ` kg` after."""

    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        return (self.before + self.after).strip()


def looks_numeric(cell: str) -> bool:
    return _WITH_UNIT.fullmatch(cell.strip("()-−")) is not None


def unit_of(sample: pa.Array) -> Unit | None:
    """The unit, perhaps empty, with which most cells are numbers. None for a column of text."""
    cells = _tidied(sample)
    if 2 * _matches(cells, _NUMBER).true_count > len(cells):
        return Unit()
    matches = filter(None, map(_WITH_UNIT.fullmatch, cells.to_pylist()))
    units = Counter(Unit(*match.groups("")) for match in matches)
    # Mixed units, or sizes such as 2XL and 3XS, are not one quantity.
    if len(units.keys() - {Unit()}) == 1 and 2 * units.total() > len(cells):
        return (units.keys() - {Unit()}).pop()
    return None


def mark_evidence(cells: pa.Array, unit: Unit) -> tuple[DecimalMark | None, list[str]]:
    """The decimal mark that the cells show; failing that, cells that could be read either way."""
    if not pc.match_substring_regex(cells, "[.,]").true_count:
        return None, []
    cells = _bare(cells, unit)
    marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    point, comma = _matches(marked, _SPELLINGS["point"]), _matches(marked, _SPELLINGS["comma"])
    if point.true_count != comma.true_count:
        return "point" if point.true_count > comma.true_count else "comma", []
    # What writes 946 without decimals would not write 1,360 for 1.36.
    if _matches(marked, r"-?\d+,\d\d0").true_count and _matches(cells, r"-?\d{3}").true_count:
        return "point", []
    return None, pc.unique(marked.filter(pc.or_(point, comma))).to_pylist()


def parse(cells: pa.Array, mark: DecimalMark, unit: Unit) -> pa.Array:
    """Correctly rounded float64 values, null where a cell is not a number."""
    if mark == "point":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    cells = _bare(cells, unit)
    cells = pc.if_else(_matches(cells, _SPELLINGS[mark]), cells, None)
    cells = pc.replace_substring_regex(cells, "[, '’]" if mark == "point" else "[. '’]", "")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _tidied(cells: pa.Array) -> pa.Array:
    """Plain forms of no-break spaces, full-width digits and the negatives −5, (5) and 5-."""
    if pc.string_is_ascii(cells).false_count:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    if pc.ends_with(cells, ")").true_count or pc.ends_with(cells, "-").true_count:
        cells = pc.replace_substring_regex(cells, r"^(?:\((.*)\)|(.*)-)$", r"-\1\2")
    return cells


def _bare(cells: pa.Array, unit: Unit) -> pa.Array:
    cells = _tidied(cells)
    if unit == Unit():
        return cells
    before, after = re.escape(unit.before), re.escape(unit.after)
    return pc.replace_substring_regex(cells, f"^(-?){before}(.*){after}$", r"\1\2")
