"""Which stage a model is in, and what its loss is made of.

`ρ` is the loss that more rows will still remove, over the loss that the step itself adds. For a
fixed step that is bias² over the variance at which the step settles. A learner that shrinks its
own step has no such floor, so it is held to `TOLERANCE`, and its passing variance counts in `ρ`.

All that takes the optimum to stand still. Where it says stage III and the rivals show that a
smaller step does worse, the optimum is moving, and the step is balancing a lag: stage II.
"""

from __future__ import annotations

from enum import IntEnum

from ..core import TINY_SQUARE, Rule, core_of, recency, row_of, unknowns
from ..inputs.scaling import whitening_of
from ..jit import inlined, kernel
from ..jit.lanes import Vector, larger, root, smaller, where
from ..jit.state import Model, section
from ..rules.givens import factors_of
from ..tuning.rivals import FASTER, MODEL, MOVING, SLOWER, add_evidence, race_of, score_rivals
from ..tuning.sensitivity import MEMORY, PROBE_STEP, evidence_of
from ..tuning.step_size import step_settings_of
from ..vectors import fill
from .bias import distances, refit, replay_of, replay_row, replayed_bias, time_constant
from .residuals import STRIDE, WARM_UP, residuals_of, sample_residual
from .scores import scores_of

RHO_HIGH, RHO_LOW, ALIGNMENT_LOW = 4.0, 0.25, 0.25
HYSTERESIS = 1.25
TOLERANCE = 0.04  # of the noise; with RHO_LOW, stage III is within 1% of it
TRACKING = 0.2  # of the noise: the standing variance that counts in full
FEWEST_UNKNOWNS = 8.0  # a model that tunes itself has more to learn than its weights
MOVES, NO_SIGN, TRIED = 2.0, 1.0, 10.0  # standard errors, and judgements before a rest
PERSISTENT = 0.5  # a correlation of successive errors that a still optimum does not give
COSTLY = 0.01  # of the loss: what a rest may cost
PERIOD, LONG_PERIOD, YOUTH = 10, 50, 500.0  # rows between judgements, before and after youth


class Stage(IntEnum):
    APPROACHING = 0
    NEAR = 1
    SETTLED = 2


class StageSettings:
    penalised: float
    early_stop: float


class Progress:
    stage: float
    misaligned: float
    judged: float  # whether there were enough rows since the start or the last drift
    looks_settled: float  # whether, in theory, half the step would now do better
    confirmed: float  # judgements in stage III with no sign that the optimum moves
    resting: float
    lagging: float  # whether the rivals have shown that it does
    persistence: float  # the correlation of successive errors
    rho: float
    alignment: float
    bias: float
    noise: float  # of the influence
    variance: float
    unit_variance: float  # what the variance would be if the noise were 1 and the bias 0
    travel: float  # the sum of the steps since the last drift, for an average direction
    # Of the predictions' sensitivity to the step, beyond what noise gives it: its mean square, and
    # its mean product with the errors times the travel.
    power: float
    lasting_power: float
    lasting_pull: float


stage_settings_of = section(StageSettings, shared=True)
progress_of = section(Progress)


@inlined
def is_resting(model: Model) -> bool:
    return stage_settings_of(model).early_stop != 0.0 and progress_of(model).resting != 0.0


@inlined
def race(model: Model, missed: float, served: Vector) -> None:
    """On a still optimum, a slower rival beats a settled model, and hardly beats a resting one."""
    if score_rivals(model, missed, served):
        sums, block = race_of(model), race_of(model).block
        if is_resting(model):
            # Half the step would have half the variance, which no waking would bring.
            allowed = COSTLY + smaller(0.25 * evidence_of(model).reach, 2.0 * COSTLY)
            add_evidence(model, MOVING, block[SLOWER] - allowed * block[MODEL])
            if sums.saved[MOVING] < 0.0:  # a long, harmless rest must not excuse a costly one
                sums.saved[MOVING] = sums.squares[MOVING] = 0.0
        elif progress_of(model).looks_settled:
            add_evidence(model, MOVING, -block[SLOWER])
        fill(block, 0.0, MODEL + 1)


@inlined
def observe(model: Model, target: float, influence: float, shift: float) -> None:
    """Follow a row that moved the weights by `row.gain` times `influence`, towards `target`."""
    progress, evidence, rows = progress_of(model), evidence_of(model), int(core_of(model).age) + 1
    _account(model, influence, shift)
    if replay_of(model).active:
        replay_row(model, target)
    residuals = residuals_of(model)
    is_due = residuals.samples < WARM_UP or rows % STRIDE == 0
    if is_due and progress.judged and progress.bias < progress.noise:
        unit = 1.0 / root(evidence.loss)
        sample_residual(model, influence * unit, residuals.previous * unit)
    residuals.previous = influence
    residuals.recent_mean += recency(evidence.age, MEMORY) * (influence - residuals.recent_mean)
    if rows % PERIOD == 0 and (evidence.age < YOUTH or rows % LONG_PERIOD == 0):
        _judge(model)


@kernel
def restart_stages(model: Model) -> None:
    progress = progress_of(model)
    progress.stage = progress.misaligned = progress.judged = progress.travel = 0.0
    progress.looks_settled = progress.confirmed = progress.resting = 0.0
    if replay_of(model).active:
        factors_of(model).started = 0.0


@inlined
def _account(model: Model, influence: float, shift: float) -> None:
    progress, evidence = progress_of(model), evidence_of(model)
    reach = evidence.brief_reach
    speed = reach / unknowns(model)
    progress.travel += speed
    added = reach * influence * influence
    progress.variance += smaller(speed, 0.5) * (added - 2.0 * progress.variance)
    progress.unit_variance += speed * (reach - (2.0 - reach) * progress.unit_variance)
    young = recency(evidence.age, 1e9)
    lasting = larger(young, smaller(speed, 1.0 / MEMORY))
    of_noise = 0.5 * progress.variance  # what the shift's square would be without any bias
    power, pull = shift * shift - of_noise, progress.travel * (influence * shift + of_noise)
    progress.lasting_power += lasting * (power - progress.lasting_power)
    progress.lasting_pull += lasting * (pull - progress.lasting_pull)
    progress.power += larger(young, smaller(8.0 * speed, 0.02)) * (power - progress.power)


@kernel
def _judge(model: Model) -> None:
    progress, evidence, step = progress_of(model), evidence_of(model), step_settings_of(model).step
    size, is_replayed = unknowns(model), replay_of(model).active
    rows = factors_of(model).rows + 1.0 if is_replayed else evidence.age
    if rows < (1.25 * size + 8.0 if is_replayed else 2.0 * size + 10.0):
        return
    sums = residuals_of(model)
    progress.persistence = (sums.persistence - sums.mean**2) / (sums.power + TINY_SQUARE)
    probed = _probed_bias(model)
    noise = (evidence.loss - probed) / (1.0 + progress.unit_variance)
    noise = smaller(noise, 1.25 * (1.0 - 0.5 * PROBE_STEP) * evidence.probe_loss)
    progress.noise = larger(noise, 0.01 * evidence.loss)
    young = 0.0 if step else size / evidence.age  # the variance of a least-squares fit
    passing = _sensed_bias(model, young, probed)
    if step:
        floor = evidence.reach / (2.0 - evidence.reach)
        if is_replayed:
            passing = _exact_bias(model, floor, passing)
        progress.rho = passing / (progress.noise * floor)
    else:
        progress.rho = _rho_without_floor(model, passing / progress.noise, young)
    if progress.rho + progress.alignment + progress.bias + abs(replay_of(model).wander) < 1e300:
        progress.judged = 1.0
        moving = _heed_rivals(model) if race_of(model).active else 0.0
        _classify(model)
        _rest(model, moving)
    else:  # data that changed size by a hundred digits overflowed a sum
        replay_of(model).wander = 0.0
        restart_stages(model)


@inlined
def _heed_rivals(model: Model) -> float:
    """Returns by how many standard errors the optimum seems to move."""
    progress, race = progress_of(model), race_of(model)
    moving = race.saved[MOVING] / root(race.squares[MOVING] + TINY_SQUARE)
    if progress.persistence > PERSISTENT:  # theory may never have looked settled for long
        moving = larger(moving, race.saved[FASTER] / root(race.squares[FASTER] + TINY_SQUARE))
    progress.looks_settled = progress.rho < 0.5
    progress.lagging = moving > where(progress.lagging != 0.0, NO_SIGN, MOVES)
    if progress.lagging and progress.rho < 1.0:
        lag = smaller(larger(progress.variance - progress.bias, 0.0), 0.5 * progress.noise)
        progress.bias, progress.noise = progress.bias + lag, progress.noise - lag
        progress.rho = progress.alignment = 1.0
    return moving


@inlined
def _rest(model: Model, moving: float) -> None:
    progress = progress_of(model)
    is_still = progress.stage == Stage.SETTLED.value and (is_resting(model) or moving < NO_SIGN)
    progress.confirmed = where(is_still, progress.confirmed + 1.0, 0.0)
    progress.resting = stage_settings_of(model).early_stop * (progress.confirmed >= TRIED)


@kernel
def _rho_without_floor(model: Model, bias: float, young: float) -> float:
    """`ρ` for a learner that shrinks its own step. Both arguments are shares of the noise."""
    progress, evidence, scores = progress_of(model), evidence_of(model), scores_of(model)
    is_chosen = row_of(model).rule == Rule.RLS.value  # its memory is the caller's, as a step is
    standing = larger(progress.unit_variance - where(is_chosen, 2.0, 1.0) * young, 0.0)
    if scores.loss < larger(0.1 * evidence.loss, 1e-10 * scores.mean_baseline_loss):
        bias = standing = 0.0  # an exact fit: only rounding error is left
    floor = larger(standing, TOLERANCE)
    if is_chosen:
        return (bias + young) / floor
    lag = smaller(standing / TRACKING, 1.0)  # a tuned step stays large only to balance a lag
    return bias / floor + larger(young, FEWEST_UNKNOWNS / evidence.age) / TOLERANCE + lag


@kernel
def _probed_bias(model: Model) -> float:
    """The probe sees what the sensitivity is too slow for, but only well above its own noise."""
    evidence = evidence_of(model)
    power = PROBE_STEP / (2.0 - PROBE_STEP)
    chance = evidence.loss * root(0.5 * power * recency(evidence.age, MEMORY))
    return where(evidence.lead > 4.5 * chance, evidence.lead, 0.0)


@kernel
def _sensed_bias(model: Model, young: float, probed: float) -> float:
    """Set the bias and alignment at O(d) a row. Returns the bias that is not a penalty's doing.

    Bias that has decayed by `exp(-u)` has a sensitivity of `u` times itself, and `u` is that
    sensitivity's power over its pull on the errors.
    """
    progress, evidence, step = progress_of(model), evidence_of(model), step_settings_of(model).step
    travel, lasting = progress.travel, progress.lasting_power
    alignment = 1.0
    if progress.lasting_pull > larger(lasting, 0.0):
        alignment = lasting / progress.lasting_pull
    decay = larger(alignment * travel, smaller(travel, 1.0) if step else 1.0)
    power = progress.power if step else lasting - 1.5 * young * progress.noise
    sensed = smaller(larger(power, 0.0) / larger(decay * decay, 1e-30), evidence.loss)
    probed_passing = where(stage_settings_of(model).penalised != 0.0, 0.0, probed)
    if row_of(model).rule != Rule.GRADIENT.value or whitening_of(model).active:
        # Newton steps leave no slow bias, and their first rows stay in the sensitivity long after.
        progress.bias = larger(where(young < TOLERANCE, sensed, 0.0), probed)
        progress.alignment = 1.0
        return probed_passing
    progress.bias = larger(sensed, probed)
    progress.alignment = smaller(decay / travel, 1.0)
    return larger(sensed, probed_passing)


@kernel
def _exact_bias(model: Model, floor: float, sensed: float) -> float:
    """`_sensed_bias`, by bias replay. `floor` is the settled variance for a noise of 1."""
    progress, replay = progress_of(model), replay_of(model)
    rows, lifetime = replay.unsolved, time_constant(model)
    refit(model)
    noise = progress.noise = larger(
        smaller(replay.noise, 1.25 * progress.noise), 1e-6 * progress.noise
    )
    bias, progress.alignment = replayed_bias(model, noise)
    distance, strayed = distances(model)
    if stage_settings_of(model).penalised:
        progress.bias = larger(distance - progress.variance, 0.0)
        return smaller(bias, sensed)
    # An optimum on a random walk strays from the fit in step with the rows, and the model with it.
    span = larger(factors_of(model).rows / (3.0 * lifetime) - 2.0, 2.0)
    rate = smaller(rows / larger(0.25 * evidence_of(model).age, 2.0 * lifetime), 1.0)
    strayed = (strayed - larger(progress.variance, noise * floor)) / (noise * floor * span)
    replay.wander += rate * (strayed - replay.wander)
    doubt = root(2.0 / unknowns(model)) / span
    lag = where(replay.wander > 1.5 * doubt, replay.wander * noise * floor, 0.0)
    progress.bias = bias + lag
    progress.alignment = (progress.alignment * bias + lag) / larger(bias + lag, 1e-300)
    return progress.bias


@kernel
def _classify(model: Model) -> None:
    """Each border moves away from the side that the model is on, to stop flicker."""
    progress = progress_of(model)
    rho, stage = progress.rho, progress.stage
    margin = where(progress.misaligned != 0.0, HYSTERESIS, 1.0 / HYSTERESIS)
    progress.misaligned = progress.alignment < ALIGNMENT_LOW * margin and rho * margin > 1.0
    # Without a fixed step the bias is the probe's, which comes and goes.
    back = where(step_settings_of(model).step != 0.0, HYSTERESIS, 3.0)
    high = RHO_HIGH * where(stage == Stage.APPROACHING.value, 1.0 / HYSTERESIS, back)
    low = RHO_LOW * where(stage == Stage.SETTLED.value, smaller(back, 2.0), 1.0 / HYSTERESIS)
    if rho > high and not progress.misaligned:
        progress.stage = Stage.APPROACHING.value
    else:
        progress.stage = Stage.NEAR.value if rho > low else Stage.SETTLED.value
