"""The rows that cannot be learned. An odd value in a feature is no reason: it is missing."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ...arrays import Flags
from ...basis.columns import ColumnBasis, Powers
from ...estimators.frames import largest
from ...kernels.core import LARGEST
from ..job import Job
from ..values import NESTED, Cells

Faults = dict[int, tuple[str, str]]  # a row's reason and detail


def bound_of(bases: Iterable[ColumnBasis]) -> float:
    """The largest number whose features the kernels take."""
    powers = [basis.width + 1 for basis in bases if isinstance(basis, Powers)]
    return float(LARGEST ** (1 / max(powers)) / 2) if powers else LARGEST


def faults_in(
    cells: Cells,
    job: Job,
    bound: Callable[[str], float],
    least: float,
    possible: tuple[float, float],
    labels: Flags | None,
) -> Faults:
    """`least` is the smallest `bound`. Of a late label, only the target is looked at."""
    found: list[tuple[str, Flags, str, str]] = []
    if largest(cells.numbers) > least:
        sizes = np.abs(cells.numbers)
        for at in np.flatnonzero((sizes > least).any(axis=1)).tolist():
            most = bound(name := cells.names[at])
            found.append((name, sizes[at] > most, "out_of_range", f"is not within ±{most:.3g}"))
    if job.weight:
        found.append((job.weight, cells.column(job.weight) < 0, "out_of_range", "is negative"))
    for targets, what in (job.target_range, "--target-range"), (possible, "the loss's range"):
        if targets and (targets[0] > -LARGEST or targets[1] < LARGEST):
            (low, high), y = targets, cells.column(job.target)
            rule = f"is outside {what} {low:g},{high:g}"
            found.append((job.target, (y < low) | (y > high), "target_out_of_range", rule))
    for name in cells.words.keys() & {job.target, job.weight}:
        words = cells.words[name]
        wrong = words.solid & np.isnan(cells.column(name))
        if NESTED in words.spelled:
            wrong |= words.codes == words.spelled.index(NESTED)
        found.append((name, wrong, "not_a_number", "is not a number"))
    faults: Faults = {}
    for name, wrong, reason, rule in sorted(found, key=lambda item: item[0]):
        if labels is not None and name != job.target:
            wrong = wrong & ~labels
        for row in np.flatnonzero(wrong).tolist():
            faults.setdefault(row, (reason, f"{name!r}: {_shown(cells, name, row)} {rule}"))
    return faults


def _shown(cells: Cells, name: str, row: int) -> str:
    words = cells.words.get(name)
    if words is None or words.codes[row] < 0:
        return f"{cells.column(name)[row]:g}"
    word = words.spelled[words.codes[row]]
    return word[1:] if word == NESTED else f"{word!r:.60}"
