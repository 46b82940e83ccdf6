"""The recent loss of the predictions that were served, beside that of two baselines."""

from __future__ import annotations

from ..core import Memo, bounded, core_of, recency, row_of
from ..jit import inlined
from ..jit.lanes import Vector, larger, where
from ..jit.state import Model, section

MEMORY = 200.0  # rows


class Scores:
    target_mean: float  # of every target, far or not
    last_target: float
    has_been_negative: float
    rows: float
    loss: float
    mean_baseline_loss: float
    previous_baseline_loss: float
    delay: float  # rows learned between the last prediction and its target


scores_of = section(Scores, served=True)


@inlined
def note_baselines(model: Model, memo: Vector) -> None:
    memo[Memo.MEAN_BASELINE.value] = scores_of(model).target_mean
    memo[Memo.PREVIOUS_BASELINE.value] = scores_of(model).last_target


@inlined
def _recent(loss: float, error: float, rate: float) -> float:
    return loss + rate * (bounded(error) ** 2 - loss)


@inlined
def score(model: Model, target: float, memo: Vector, was_learned: bool) -> None:
    """A row that had nothing to learn from is not scored, nor one that was held back as a fault."""
    scores, core = scores_of(model), core_of(model)
    if row_of(model).diagnose and memo[Memo.ROWS.value] > 1.0 and was_learned:
        scores.rows += 1.0
        rate, error = recency(scores.rows, MEMORY), target - memo[Memo.ORIGIN.value]
        scores.loss = _recent(scores.loss, error - memo[Memo.PREDICTION.value], rate)
        error = target - memo[Memo.MEAN_BASELINE.value]
        scores.mean_baseline_loss = _recent(scores.mean_baseline_loss, error, rate)
        error = target - memo[Memo.PREVIOUS_BASELINE.value]
        scores.previous_baseline_loss = _recent(scores.previous_baseline_loss, error, rate)
    core.learned += 1.0
    scores.target_mean += (target - scores.target_mean) / core.learned
    scores.last_target = target
    scores.has_been_negative = larger(scores.has_been_negative, where(target < 0.0, 1.0, 0.0))
