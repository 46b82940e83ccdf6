"""The default model's second stage: a ridge fit of what its forecast misses, on chosen terms.

    prediction = forecast + share · wᵀz

Each column of `z` is a product of factors `clip((v - origin)·scale, low, high)`, where `v` is a
feature, the forecast, or a value of an earlier row. The share follows the recent losses with and
without `wᵀz`. estimators/terms/ chooses the columns from the window that is kept here.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from ..core import LARGEST, Memo, bounded, core_of, recency, row_of
from ..jit import inlined, kernel
from ..jit.lanes import LANES, Matrix, Vector, blocks, larger, smaller
from ..jit.state import Model, Optional, Plan, section
from ..vectors import copy, dot, fill, within

WINDOW = 4096  # rows
MAX_FACTORS, MAX_FEATURES = 3, 24  # in a term, and among the linear columns
LINEAR_COLUMNS = MAX_FEATURES + 4  # with the constant, the forecast and the last two targets
FORGETTING, SOLVE_EVERY = 0.999, 32
FADING = FORGETTING**SOLVE_EVERY
RECENT, PER_DELAY = 100.0, 20.0  # rows in a recent loss; late errors overlap, so each tells less

# What a factor can read. The block's features follow the target, as they follow 1 in `Row.x`.
FORECAST, TARGET, FEATURES = -1, 0, 1


class Note(IntEnum):
    """What the window keeps of a row besides its target and features."""

    FORECAST = 0
    WEIGHT = 1
    DELAY = 2  # rows that were learned between its prediction and its target


class Header(IntEnum):
    """The counts at the start of a table."""

    COLUMNS = 0
    FACTORS = 1
    LINEAR = 2  # columns, which come before the terms
    SIZE = 4


class Entry(IntEnum):
    """A factor in a table."""

    COLUMN = 0
    SOURCE = 1
    LAG = 2  # 0 for the row itself, 1 for the last one learned
    SHAPE = 3  # only for its name
    ORIGIN = 4
    SCALE = 5
    LOW = 6
    HIGH = 7
    SIZE = 8


def _columns(plan: Plan) -> int:
    """Padded, with room for the error after the last."""
    return (LINEAR_COLUMNS + int(plan.max_terms)) // LANES * LANES + LANES


def _table_size(plan: Plan) -> int:
    return Header.SIZE + Entry.SIZE * (LINEAR_COLUMNS + MAX_FACTORS * int(plan.max_terms))


PerColumn = Annotated[Vector, lambda plan: (_columns(plan),)]
Square = Annotated[Matrix, lambda plan: (_columns(plan), _columns(plan))]


class Terms(Optional):
    edition: float  # of the table that the weights are for
    share: float
    lowest: float  # target
    highest: float
    weights: PerColumn


class TermFit:
    """There are two tables, because the model as it was may still need the one before."""

    edition: float
    advantage: float  # the squared error that the terms have saved since they were chosen
    loss: float
    forecast_loss: float
    lowest: float
    highest: float
    tables: Annotated[Matrix, lambda plan: (2, _table_size(plan))]
    gram: Square  # the upper triangle of Σ [z, error][z, error]ᵀ
    ridge: PerColumn


class History:
    """The window: rings in which row n, counted by `Core.learned`, is at `n % WINDOW`."""

    rows: float  # ever written
    next_search: float  # in those rows; negative once a row has asked for it
    values: Annotated[Matrix, lambda plan: (WINDOW, plan.capacity)]
    notes: Annotated[Matrix, lambda plan: (WINDOW, len(Note))]


class TermWork:
    z: PerColumn
    reduced: Square


def _has_terms(plan: Plan) -> float:
    return plan.max_terms


terms_of = section(Terms, served=True, when=_has_terms)
term_fit_of = section(TermFit, when=_has_terms)
history_of = section(History, when=_has_terms)
term_work_of = section(TermWork, shared=True, when=_has_terms)


@inlined
def asks_for_search(model: Model) -> bool:
    """Whether the caller must renew the terms before another row is learned."""
    history = history_of(model)
    is_due = terms_of(model).active and history.rows >= history.next_search
    if is_due:
        history.next_search = -1.0
    return is_due


@inlined
def _count(table: Vector) -> int:
    return int(table[Header.COLUMNS.value])


@inlined
def _table(model: Model, edition: float) -> Vector:
    return term_fit_of(model).tables[int(edition) & 1]


@kernel
def _expand(model: Model, table: Vector, forecast: float, known: int) -> Vector:
    """`z` for the row, when its lags start from the first `known` rows."""
    z, x, window = term_work_of(model).z, row_of(model).x, history_of(model).values
    fill(z, 1.0, _count(table) + 1)
    for number in range(int(table[Header.FACTORS.value])):
        factor = table + (Header.SIZE.value + number * Entry.SIZE.value)
        source, lag = int(factor[Entry.SOURCE.value]), int(factor[Entry.LAG.value])
        value = forecast
        if source != FORECAST:
            value = (window[(known - lag) & (WINDOW - 1)] if lag else x)[source]
        value = (value - factor[Entry.ORIGIN.value]) * factor[Entry.SCALE.value]
        value = smaller(larger(value, factor[Entry.LOW.value]), factor[Entry.HIGH.value])
        z[int(factor[Entry.COLUMN.value])] *= value
    return z


@inlined
def correction(model: Model, forecast: float) -> float:
    """`wᵀz`, as far as that takes the forecast no further outside the range of the targets."""
    terms = terms_of(model)
    if not (terms.active and terms.share):
        return 0.0
    table = _table(model, terms.edition)
    z = _expand(model, table, forecast, int(core_of(model).learned))
    least, most = smaller(terms.lowest - forecast, 0.0), larger(terms.highest - forecast, 0.0)
    return smaller(larger(dot(terms.weights, z, _count(table)), least), most)


@kernel
def learn_terms(model: Model, target: float, weight: float, served: Vector) -> None:
    """A row of weight 0 only keeps its place in the window, so that later lags stay in step."""
    history, fit, terms = history_of(model), term_fit_of(model), terms_of(model)
    forecast = within(served[Memo.FORECAST.value], LARGEST)
    known, learned = served[Memo.ROWS.value] - 1.0, core_of(model).learned
    delay = larger(learned - known, 0.0)
    target, table = within(target, LARGEST) if weight else forecast, _table(model, fit.edition)
    if _count(table):
        _weigh_up(model, target - forecast, served[Memo.CORRECTION.value], weight, delay)
        _accumulate(model, _expand(model, table, forecast, int(known)), target - forecast, weight)
        terms.lowest = fit.lowest = smaller(fit.lowest, target)
        terms.highest = fit.highest = larger(fit.highest, target)
        if terms.edition != fit.edition or int(history.rows) % SOLVE_EVERY == 0:
            _solve(model, _count(table))
    else:
        terms.share = 0.0
    terms.edition = fit.edition
    place = int(learned) & (WINDOW - 1)
    copy(row_of(model).x, history.values[place], model.width)
    history.values[place][TARGET], notes = target, history.notes[place]
    notes[Note.FORECAST.value], notes[Note.WEIGHT.value] = forecast, weight
    notes[Note.DELAY.value] = delay
    history.rows += 1.0


@inlined
def _weigh_up(model: Model, error: float, corrected: float, weight: float, delay: float) -> None:
    """With and without the correction, each counts by its recent loss to the power of -4."""
    fit, plain, left = term_fit_of(model), bounded(error) ** 2, bounded(error - corrected) ** 2
    rate = smaller(weight * recency(history_of(model).rows, RECENT + PER_DELAY * delay), 1.0)
    fit.advantage += weight * (plain - left)
    fit.loss += rate * (left - fit.loss)
    fit.forecast_loss += rate * (plain - fit.forecast_loss)
    odds = smaller(fit.loss / fit.forecast_loss, 1e3)
    terms_of(model).share = 1.0 / (1.0 + (odds * odds) * (odds * odds))


@inlined
def _accumulate(model: Model, z: Vector, error: float, weight: float) -> None:
    fit = term_fit_of(model)
    columns = _count(_table(model, fit.edition))
    z[columns] = error
    for i in range(columns):
        row, value = fit.gram[i], weight * z[i]
        for j in blocks(columns + 1, i):
            row[j] += value * z[j]


@inlined
def _solve(model: Model, columns: int) -> None:
    """Forget a little, and solve the ridge's normal equations by Gaussian elimination."""
    fit, reduced, weights = term_fit_of(model), term_work_of(model).reduced, terms_of(model).weights
    for i in range(columns):
        for j in blocks(columns + 1, i):
            reduced[i][j] = fit.gram[i][j]
            fit.gram[i][j] *= FADING
        reduced[i][i] += fit.ridge[i]
    for k in range(columns):
        above = reduced[k]
        above[k] = larger(above[k], fit.ridge[k])  # as it is, but for rounding
        for i in range(k + 1, columns):
            row, ratio = reduced[i], above[i] / above[k]
            for j in blocks(columns + 1, i):
                row[j] -= ratio * above[j]
    fill(weights, 0.0, columns)
    for k in range(columns - 1, -1, -1):
        rest = reduced[k][columns]
        for i in range(k + 1, columns):
            rest -= reduced[k][i] * weights[i]
        weights[k] = rest / reduced[k][k]
