"""What every rule shares: the row being learned, the weights, and the counts."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from .jit import inlined
from .jit.lanes import Vector, larger, smaller
from .jit.state import Model, section

LARGEST = 1e100  # squares and products of values up to this stay finite
TINY = 1e-140  # keeps what decays, and its square, out of the slow subnormal range
TINY_SQUARE = TINY * TINY


class Rule(IntEnum):
    GRADIENT = 0
    RLS = 1
    ENSEMBLE = 2


class Memo(IntEnum):
    """What a prediction notes down, so that its target can be judged however late it comes."""

    ROWS = 0  # one more than the model had learned; 0 in a blank memo
    PREDICTION = 1
    ORIGIN = 2  # of the target; the prediction is measured from it
    MEAN_BASELINE = 3
    PREVIOUS_BASELINE = 4
    BELOW = 5  # how far its interval reached; 0 before any error had been seen
    ABOVE = 6
    CELL = 7
    FORECAST = 8  # the prediction without terms
    CORRECTION = 9  # what they would add to it, if trusted fully
    RULE = 10  # from here on, whatever the rule needs
    SIZE = 22


OneMemo = Annotated[Vector, lambda plan: (Memo.SIZE.value,)]


class Row:
    rule: float
    fit_intercept: float
    diagnose: float
    horizon: float  # 0 for a model that leans on no past target
    x: Vector  # 1 for the intercept (0 without one), then the features less their origins
    gain: Vector  # how the rule moved the weights: weights += gain · error
    memo: OneMemo  # of the model as it is
    earlier_memo: OneMemo  # and as it was `horizon` rows ago


class Core:
    """A prediction is `target_origin + weightsᵀx`, plus that of the rest."""

    learned: float  # rows given with a target
    unlabelled: float
    frozen: float
    age: float  # rows that reached the rule
    usual_weight: float
    target_origin: float
    weights: Vector  # in the caller's units, the intercept first
    origin: Vector  # what each feature is measured from


class Extent:
    """Where things are, in floats."""

    state_address: float
    slots: float
    slot_size: float
    served_start: float
    served_size: float
    features: float  # in the block
    places: float  # in the rest


row_of = section(Row, shared=True)
extent_of = section(Extent, shared=True)
core_of = section(Core, served=True)


@inlined
def unknowns(model: Model) -> float:
    """How many weights the block has."""
    return larger(model.width - 1.0 + row_of(model).fit_intercept, 1.0)


@inlined
def bounded(error: float) -> float:
    """The error, with a square that is neither 0 nor infinite."""
    return larger(-1.0 / TINY, smaller(error, 1.0 / TINY)) + TINY


@inlined
def recency(age: float, memory: float) -> float:
    """The rate of a mean over the last quarter of `age` rows, or the last `memory` if fewer."""
    return 1.0 / smaller(0.25 * age + 0.75, memory)
