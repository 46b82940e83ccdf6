"""The keys whose predictions compare worst with their own baselines."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import nan
from typing import Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...kernels.core import TINY
from ...kernels.monitoring.scores import MEMORY
from ..keys import LONGEST_MEMORY, Contest, Keys, _compare

WORST = 5
DOUBT = 2.0  # standard errors, so that a few unlucky rows do not make a key the worst


@dataclass(frozen=True, slots=True)
class KeyScore:
    """The recent RMSE of a key's predictions and of its baselines."""

    key: str
    learned: int
    rmse: float
    mean_baseline_rmse: float
    previous_baseline_rmse: float
    borrows: bool  # the shared model answers for it


def scores_of(keys: Keys, slots: Ints) -> list[KeyScore]:
    learned, scored = (keys.bank.field(name)[slots] for name in ("Core.learned", "Scores.rows"))
    errors = np.where(scored > 0, np.sqrt(_losses(keys, slots)), nan).T.tolist()
    rows = zip(slots.tolist(), learned, errors, _borrows(keys, slots).tolist(), strict=True)
    return [
        KeyScore(str(keys.names[slot]), int(count), rmse, mean, previous, borrows)
        for slot, count, (rmse, mean, previous), borrows in rows
    ]


def worst_keys(owners: Iterable[Keys]) -> list[KeyScore]:
    """The few whose loss is surely the largest multiple of their better baseline's."""
    found: list[KeyScore] = []
    for keys in owners:
        slots = np.sort(np.fromiter(keys.slots.values(), np.int64))
        slots = slots[keys.bank.field("Scores.rows")[slots] > 0]
        badness = _badness(keys.bank.field("Core.learned")[slots], *np.sqrt(_losses(keys, slots)))
        found += scores_of(keys, slots[np.argsort(-badness, kind="stable")[:WORST]])
    return worst_first(found)


def worst_first(scores: Iterable[KeyScore]) -> list[KeyScore]:
    def badness(s: KeyScore) -> float:
        return float(_badness(s.learned, s.rmse, s.mean_baseline_rmse, s.previous_baseline_rmse))

    return sorted(scores, key=badness, reverse=True)[:WORST]


def _badness(rows: Any, rmse: Any, mean: Any, previous: Any) -> Any:
    """A lower bound on the logarithm of the RMSE over the better baseline's."""
    ratio = np.log(rmse + TINY) - np.log(np.minimum(mean, previous) + TINY)
    return ratio - DOUBT / np.sqrt(2 * np.minimum(rows / 4, MEMORY))


def _borrows(keys: Keys, slots: Ints) -> Flags:
    borrows: Flags = (keys.contests[slots, Contest.OWN_SERVES] == 0) & keys.borrowing
    return borrows


def _losses(keys: Keys, slots: Ints) -> Floats:
    """Of the model that answers for each key, its running mean and its previous target."""
    names = ("loss", "mean_baseline_loss", "previous_baseline_loss")
    losses = np.array([keys.bank.field(f"Scores.{name}")[slots] for name in names])
    rows, sums = (keys.contests[slots, at] for at in (Contest.ROWS, Contest.SHARED_LOSS))
    borrows = _borrows(keys, slots) & (rows > 1)
    losses[0, borrows] = sums[borrows] / np.interp(rows[borrows], *_rows_in_a_contest())
    return losses


@cache
def _rows_in_a_contest() -> tuple[Floats, Floats]:
    """By a key's rows, how many its faded sums of squared errors are worth."""
    contests, rows = np.zeros((1, len(Contest))), np.arange(1.0, 10 * LONGEST_MEMORY)
    worth = np.empty(len(rows))
    for at in range(len(rows)):
        _compare(contests, 0, 1.0, 1.0)
        worth[at] = contests[0, Contest.SHARED_LOSS]
    return rows, worth
