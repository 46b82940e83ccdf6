"""What half and twice the step would have done, measured on the same rows.

Theory takes the optimum to stand still, and on real streams it seldom does. So two rivals learn
beside the model. Each is kept as its offset from the model's weights, and that offset fades, so a
rival stands for having changed the step `MEMORY` rows ago. A block of rows is one piece of
evidence, because neighbouring errors share their causes.
"""

from __future__ import annotations

from typing import Annotated

from ..core import LARGEST, TINY, TINY_SQUARE, Rule, bounded, recency, row_of
from ..jit import inlined, kernel
from ..jit.lanes import Matrix, Vector, blocks, larger, smaller
from ..jit.state import Model, Optional, Plan, section
from ..rules.losses import curvature, has_link, slope
from ..vectors import dot, fill, within
from .step_size import TO_LEVEL, step_settings_of

SLOWER, FASTER, MOVING = range(3)  # what each sum is evidence for; the last, a moving optimum
MODEL = 2  # after the rivals, in a block
RATIO = 2.0
MEMORY, BLOCK, EVIDENCE_MEMORY = 200.0, 50, 3000.0  # rows
NOTED = TO_LEVEL + 1  # in a memo: what each rival adds to the prediction

Sums = Annotated[Vector, lambda plan: (3,)]


class Rivals(Optional):
    offsets: Annotated[Matrix, lambda plan: (2, plan.capacity)]


class Race(Optional):
    """Fading sums over the blocks since the step was last set."""

    step: float
    rows: float
    reach: float  # the recent share of its error that a step would remove, if it were not capped
    block: Sums  # the loss that each rival has saved in the present block, and the model's own
    saved: Sums
    squares: Sums
    loss: Sums


def _has_rivals(plan: Plan) -> object:
    return plan.rule == Rule.GRADIENT and plan.diagnose and (plan.step or plan.early_stop)


rivals_of = section(Rivals, served=True, when=_has_rivals)
race_of = section(Race, when=_has_rivals)


@inlined
def _gearing(model: Model) -> float:
    """About how far the prediction moves with `wᵀx`."""
    return curvature(model, 0.0) if has_link(model) else 1.0


@kernel
def _added(model: Model, rival: int) -> float:
    added = dot(rivals_of(model).offsets[rival], row_of(model).x, model.width)
    return within(_gearing(model) * added, LARGEST)


@inlined
def note_rivals(model: Model, memo: Vector) -> None:
    for rival in range(2):
        memo[NOTED + rival] = _added(model, rival)


@kernel
def step_rivals(model: Model, error: float, moved: float, reach: float) -> None:
    """The model moves by `row.gain` times `moved`. Uncapped, that gain would have this `reach`."""
    race, row = race_of(model), row_of(model)
    if race.step != step_settings_of(model).step:
        _restart(model)
    usual = smaller(reach, 4.0 * race.reach or LARGEST)
    race.reach += recency(race.rows + 1.0, MEMORY) * (usual - race.reach)
    for rival in range(2):
        offset = rivals_of(model).offsets[rival]
        # Half of a step that is always capped would be capped too, and so no different.
        ratio = RATIO if rival == FASTER else 1.0 / (RATIO * larger(race.reach, 1.0))
        own = error - _added(model, rival)
        wanted = ratio * reach * slope(model, own) / curvature(model, error)
        capped = within(wanted, abs(own) / _gearing(model))
        move = capped / larger(smaller(reach, 1.0), TINY) - moved
        for j in blocks(model.width):
            faded = (1.0 - 1.0 / MEMORY) * offset[j] + TINY_SQUARE
            offset[j] = within(faded + move * row.gain[j], 1e200)


@inlined
def _restart(model: Model) -> None:
    race = race_of(model)
    race.step, race.rows, race.reach = step_settings_of(model).step, 0.0, 0.0
    for k in range(3):
        race.block[k] = race.saved[k] = race.squares[k] = race.loss[k] = 0.0
    for rival in range(2):
        fill(rivals_of(model).offsets[rival], 0.0, model.width)


@kernel
def score_rivals(model: Model, missed: float, served: Vector) -> bool:
    """`missed` is the error of the prediction that was served, and `served` that one's memo.

    True at the end of a block, which the caller then clears.
    """
    race, loss = race_of(model), _loss(model, missed)
    race.rows += 1.0
    race.block[MODEL] += loss
    for rival in range(2):
        race.block[rival] += loss - _loss(model, missed - served[NOTED + rival])
    is_over = int(race.rows) % BLOCK == 0
    for rival in range(2 * is_over):
        add_evidence(model, rival, race.block[rival])
    return is_over


@kernel
def _loss(model: Model, error: float) -> float:
    error = within(bounded(error), 1e70)
    return error * slope(model, error) / curvature(model, error)


@kernel
def add_evidence(model: Model, k: int, saved: float) -> None:
    race = race_of(model)
    fading = 1.0 - BLOCK * recency(race.rows + 4.0 * BLOCK, EVIDENCE_MEMORY)
    race.loss[k] = fading * race.loss[k] + race.block[MODEL]
    race.saved[k] = fading * race.saved[k] + saved
    race.squares[k] = fading * fading * race.squares[k] + saved * saved + TINY_SQUARE
