"""Notices, and two common mistakes: a misspelt field, and a target hidden among the features."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from ...arrays import Floats
from ..batches import Caution
from ..job import MESSAGE_KEY, Job, flag
from ..values import fold

# The rows between each two of these counts are checked for a leak.
LEAK_CHECKS = (0, 48, 304, 1328)
WIDEST_CHECKED = 400
MOST_NOTICES = 2000  # in a model's life, so that odd messages cannot fill the state or the log


class Notices:
    """What the user should hear. Each subject is raised once."""

    def __init__(self) -> None:
        self.said: dict[str, None] = {}
        self._unread: list[str] = []

    def say(self, subject: str, notice: str) -> None:
        subject = subject[:200]
        if subject not in self.said and len(self.said) < MOST_NOTICES:
            self.said[subject] = None
            self._unread.append(notice)

    def warn(self, subject: str, notice: str) -> None:
        self.say(subject, Caution(notice))

    def take(self) -> list[str]:
        unread, self._unread = self._unread, []
        return unread


def listing(names: Iterable[Any], most: int = 30) -> str:
    shown = list(names)
    more = f" and {len(shown) - most:,} more" * (len(shown) > most)
    return ", ".join(map(repr, shown[:most])) + more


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


def is_slip(name: str, fields: Collection[str]) -> bool:
    """Whether some field is so like this name that it can hardly be another one."""
    return bool(get_close_matches(fold(name), list(map(fold, fields)), n=1, cutoff=0.8))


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
        self._rows: list[tuple[Sequence[Hashable], Floats]] = []

    def watch(self, X: Floats, y: Floats, before: int, names: Sequence[Hashable]) -> str | None:
        """Take the next scored rows, of which there were `before` already."""
        if X.shape[1] > WIDEST_CHECKED:
            return None
        for end in LEAK_CHECKS:
            if end <= before:
                continue
            taken = min(end - before, len(y))
            self._rows.append((names, np.column_stack([y[:taken], X[:taken]])))
            if before + taken < end:
                break
            X, y, before = X[taken:], y[taken:], end
            rows = np.vstack([_aligned(*part, names) for part in self._rows])
            self._rows = []
            if culprits := [names[at] for at in _reproducers(rows[:, 1:], rows[:, 0])]:
                return (
                    f"Possible leak: {listing(culprits)} reproduce the target exactly. If they "
                    "are not known when a prediction is needed, leave them out with --ignore."
                )
        return None


def _aligned(had: Sequence[Hashable], rows: Floats, names: Sequence[Hashable]) -> Floats:
    """Rows of a target and features, with 0 for the features that came later."""
    places = {name: at for at, name in enumerate(had, 1)}
    return np.pad(rows, ((0, 0), (0, 1)))[:, [0, *(places.get(name, -1) for name in names)]]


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
