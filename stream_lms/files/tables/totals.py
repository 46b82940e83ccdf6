"""Closing rows that sum up the others, which would otherwise be learned as data."""

import logging
import re
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import Flags, Floats
from ...engine.values import arrays
from .numbers import looks_numeric

log = logging.getLogger("stream_lms.files")

MOST_ROWS = 5
_LABEL = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean|min|max):?", re.I)


class Totals:
    """Keeps each numeric column's count, sum, least and greatest value."""

    def __init__(self) -> None:
        self._figures: dict[str, tuple[int, float, float, float]] = {}

    def add(self, values: Mapping[str, pa.Array], stop: int | None = None) -> None:
        for name, numbers in _numeric(values).items():
            count, total, least, most = self._figures.get(name, (0, 0.0, np.inf, -np.inf))
            is_known = np.isfinite(known := numbers[:stop])
            if len(known := known if is_known.all() else known[is_known]):
                with np.errstate(over="ignore", invalid="ignore"):
                    total += float(known.sum())
                least, most = min(least, known.min()), max(most, known.max())
                self._figures[name] = count + len(known), total, float(least), float(most)

    def end_of_data(self, cells: Mapping[str, pa.Array], values: Mapping[str, pa.Array]) -> int:
        """Where the totals start in a file's last block, or its length if it has none."""
        columns = list(cells.values())
        labels = _candidates(columns)
        end = len(columns[0])
        if not labels:
            return end
        self.add(values, min(labels))
        numbers, count = _numeric(values), 0
        for row, label in labels.items():
            if not self._sum_up({name: float(n[row]) for name, n in numbers.items()}, label):
                break
            end, count = row, count + 1
        if count:
            log.info("Left out the last %d row(s) of the file: they sum up the others.", count)
        return end

    def _sum_up(self, row: Mapping[str, float], label: str) -> bool:
        matches = []
        for name, number in row.items():
            if np.isfinite(number) and name in self._figures:
                count, total, least, most = self._figures[name]
                if label in ("min", "max"):
                    matches.append(number == (least if label == "min" else most))
                else:
                    figures = (total, total / count, *((least, most) if not label else ()))
                    matches.append(any(_rounds_to(figure, number) for figure in figures))
        if label in ("min", "max"):
            return bool(matches) and all(matches)
        # A row of totals may also hold ratios, which are neither sums nor means.
        return 2 * sum(matches) >= len(matches) > 0


def _rounds_to(figure: float, shown: float) -> bool:
    """Whether they agree to the digits shown. A sum of rounded numbers may be a little off."""
    last_digit = 10.0 ** min(int(Decimal(repr(shown)).normalize().as_tuple().exponent), 0)
    return abs(figure - shown) <= max(last_digit / 2, 1e-3 * abs(shown))


def _numeric(values: Mapping[str, pa.Array]) -> dict[str, Floats]:
    floats = {name: array for name, array in values.items() if array.type == pa.float64()}
    return {name: arrays.values(array, np.float64, np.nan) for name, array in floats.items()}


def _candidates(columns: list[pa.Array]) -> dict[int, str]:
    """The closing rows that are set apart from the rest, the last first, and their labels."""
    filled = [_filled(cells) for cells in columns]
    rows = np.flatnonzero(np.logical_or.reduce(filled))
    body, found = rows[:-MOST_ROWS], {}

    def lacks_leading_cells(row: int) -> bool:
        """It lacks the station and date, say, with which every row of the table starts."""
        if len(body) < 4 * MOST_ROWS or len(columns) < 3:
            return False
        lacks = all(has[body].all() and not has[row] for has in filled[:2])
        return lacks and not all(looks_numeric(str(c[int(body[0])].as_py())) for c in columns[:2])

    for row in rows[: -MOST_ROWS - 1 : -1].tolist():
        cells = next(cells for cells, has in zip(columns, filled, strict=True) if has[row])
        label = _LABEL.fullmatch(str(cells[row].as_py()))
        if label and pc.equal(cells, label[0]).true_count == 1:
            found[row] = label[2].lower()
        elif lacks_leading_cells(row):
            found[row] = ""
        else:
            break
    return found


def _filled(cells: pa.Array) -> Flags:
    is_text = cells.type == pa.string()
    return arrays.flags(pc.binary_length(cells).cast(pa.bool_()) if is_text else cells.is_valid())
