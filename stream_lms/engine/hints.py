"""Looks for two common mistakes: a misspelt field, and a target hidden among the features."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from ..arrays import Floats
from .cells import fold
from .fields import listing
from .job import MESSAGE_KEY, Job, flag

# The rows between each two of these counts are checked for a leak.
LEAK_CHECKS = (0, 48, 304, 1328)
WIDEST_CHECKED = 400


def named_fields(job: Job) -> Iterator[tuple[str, str]]:
    """Each field that an option names, and the option."""
    for option in ("target", "key", "id", "weight", "features", "ignore", "types", "basis"):
        value = getattr(job, option) or ()
        for name in [value] if isinstance(value, str) else value:
            if name != MESSAGE_KEY:
                yield name, flag(option)


def respelling(name: str, fields: Collection[str]) -> bool:
    """Whether some field differs from this name in letter case or spaces alone."""
    return fold(name) in map(fold, fields)


def closest(name: str, fields: Collection[str]) -> str | None:
    folded = {fold(field): field for field in fields}
    close = get_close_matches(fold(name), folded, n=1)
    close = close or [field for field in folded if len(name) > 1 and field.startswith(fold(name))]
    return folded[close[0]] if close else None


def not_found(name: str, option: str, fields: Collection[str]) -> str:
    suggestion = closest(name, fields)
    advice = f"The fields are {listing(fields)}." if fields else ""
    advice = advice if suggestion is None else f"Did you mean {suggestion!r}?"
    return f"{option} names {name!r}, but there is no such field. {advice}".strip()


class LeakCheck:
    """Fits least squares to early rows, so that its verdict is the same for every model."""

    def __init__(self) -> None:
        self._rows: list[Floats] = []

    def watch(self, X: Floats, y: Floats, before: int, names: Sequence[Hashable]) -> str | None:
        """Take the next scored rows, of which there were `before` already."""
        if X.shape[1] > WIDEST_CHECKED:
            return None
        for end in LEAK_CHECKS:
            if end <= before:
                continue
            taken = min(end - before, len(y))
            self._rows.append(np.column_stack([y[:taken], X[:taken]]))
            if before + taken < end:
                break
            X, y, before = X[taken:], y[taken:], end
            width = self._rows[-1].shape[1]
            rows = np.vstack([np.pad(r, ((0, 0), (0, width - r.shape[1]))) for r in self._rows])
            self._rows = []
            if culprits := [names[at] for at in _reproducers(rows[:, 1:], rows[:, 0])]:
                return (
                    f"Possible leak: {listing(culprits)} reproduce the target exactly. If they "
                    "are not known when a prediction is needed, leave them out with --ignore."
                )
        return None


def _reproducers(X: Floats, y: Floats) -> list[int]:
    """The columns of which y is an exact linear function, where that cannot be chance."""
    columns = np.flatnonzero(np.isnan(X).mean(axis=0) < 0.25)
    complete = ~np.isnan(X[:, columns]).any(axis=1)
    X, y = X[complete][:, columns], y[complete]
    if len(y) < 16 or not np.ptp(y):
        return []
    varying = np.ptp(X, axis=0) > 0
    X, columns = X[:, varying], columns[varying]
    X, y = (X - X.mean(axis=0)) / np.ptp(X, axis=0), (y - y.mean()) / np.ptp(y)
    weights, _, rank, _ = np.linalg.lstsq(X, y, rcond=1e-10)
    used = np.abs(weights) > 1e-3
    distinct, counts = np.unique(y, return_counts=True)
    # Rows that repeat one target, as zeros through a night do, are no evidence.
    evidence = len(y) - counts.max()
    # Loose enough for a file's rounding, on a scale that one spike cannot stretch.
    tolerance = 2e-4 * np.median(np.abs(distinct - np.median(distinct)))
    if evidence < rank + 10 or np.abs(X @ weights - y).max() > tolerance:
        return []
    return columns[used].tolist()  # type: ignore[no-any-return]
