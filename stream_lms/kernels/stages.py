"""Which stage a model is in, and what its loss is made of.

`ρ` is the loss that more rows will still remove, over the loss that the step itself adds. For a
fixed step that is bias² over the variance at which the step settles. A learner that shrinks its
own step has no such floor, so it is held to `TOLERANCE`, and its passing variance counts in `ρ`.
"""

from __future__ import annotations

from enum import IntEnum

from .control import steer
from .core import Rule, core_of, row_of
from .drift import drift_of, has_drifted
from .evidence import (
    MEMORY,
    SCOUT_STEP,
    bounded,
    evidence_of,
    follow,
    recency,
    restart_evidence,
    unknowns,
)
from .jit import inlined, kernel
from .jit.lanes import larger, root, smaller, where
from .jit.state import Model, section
from .residuals import STRIDE, WARM_UP, residuals_of, sample_residual
from .shadow import distances, refit, replay, replayed_bias, shadow_of, time_constant
from .whitening import whitening_of

RHO_HIGH, RHO_LOW, ALIGNMENT_LOW = 4.0, 0.25, 0.25
HYSTERESIS = 1.25
TOLERANCE = 0.04  # of the noise; with RHO_LOW, stage III is within 1% of it
TRACKING = 0.2  # of the noise: the standing variance that counts in full
FEWEST_UNKNOWNS = 8.0  # a model that tunes itself has more to learn than its weights
PERIOD, LONG_PERIOD, YOUTH = 10, 50, 500.0  # rows between judgements, before and after youth


class Stage(IntEnum):
    APPROACHING = 0
    NEAR = 1
    SETTLED = 2


class StageSettings:
    step: float  # a gradient rule's, if it is fixed
    auto_step: float
    penalised: float
    early_stop: float


class Progress:
    stage: float
    misaligned: float
    judged: float  # whether there were enough rows since the start or the last drift
    rho: float
    alignment: float
    bias: float
    noise: float  # of the influence
    variance: float
    unit_variance: float  # what the variance would be if the noise were 1 and the bias 0
    travel: float  # the sum of the steps since the last drift, for an average direction
    # What the echo has beyond the noise's own; its pull is on the errors, and times the travel.
    echo_power: float
    lasting_echo_power: float
    lasting_echo_pull: float
    loss: float
    mean_baseline_loss: float
    previous_baseline_loss: float


stage_settings_of = section(StageSettings, shared=True)
progress_of = section(Progress)


@inlined
def is_resting(model: Model) -> bool:
    stops = stage_settings_of(model).early_stop != 0.0
    return stops and progress_of(model).stage == Stage.SETTLED.value


@kernel
def observe(model: Model, target: float, error: float, influence: float) -> None:
    """Follow a row that moved the weights by `row.gain` times `influence`."""
    settings, evidence = stage_settings_of(model), evidence_of(model)
    felt_target, influence = target - error + influence, bounded(influence)
    heard, guess = follow(model, target, influence)
    adapts_quickly = not settings.step or evidence.reach > 0.005 * model.width
    drifted = has_drifted(model, influence, guess, adapts_quickly)
    if settings.auto_step and not is_resting(model):
        steer(model, influence, heard)
    if row_of(model).diagnose:
        _account(model, target, bounded(error), influence, heard)
        if shadow_of(model).active:
            replay(model, felt_target)
        rows = int(core_of(model).age) + 1
        if rows % PERIOD == 0 and (evidence.age < YOUTH or rows % LONG_PERIOD == 0):
            _judge(model)
    if drifted:
        drift_of(model).count += 1.0
        drift_of(model).last = core_of(model).learned + 1.0
        restart_stages(model, 0.0)


@kernel
def restart_stages(model: Model, forget_echo: float) -> None:
    progress = progress_of(model)
    progress.stage = progress.misaligned = progress.judged = progress.travel = 0.0
    if shadow_of(model).active:
        shadow_of(model).started[0] = 0.0
    # Quick updates turn each step away from the last few rows, as least squares would.
    whitening_of(model).updates = 0.0
    restart_evidence(model, forget_echo)


@inlined
def _account(model: Model, target: float, error: float, influence: float, heard: float) -> None:
    progress, evidence, core = progress_of(model), evidence_of(model), core_of(model)
    reach = evidence.brief_reach
    speed = reach / unknowns(model)
    progress.travel += speed
    progress.variance += smaller(speed, 0.5) * (
        reach * influence * influence - 2.0 * progress.variance
    )
    progress.unit_variance += speed * (reach - (2.0 - reach) * progress.unit_variance)
    rate = recency(evidence.age, MEMORY)
    young = recency(evidence.age, 1e9)
    lasting = larger(young, smaller(speed, 1.0 / MEMORY))
    hum = 0.5 * progress.variance  # the echo of the noise alone
    power, pull = heard * heard - hum, progress.travel * (influence * heard + hum)
    progress.lasting_echo_power += lasting * (power - progress.lasting_echo_power)
    progress.lasting_echo_pull += lasting * (pull - progress.lasting_echo_pull)
    current = larger(young, smaller(8.0 * speed, 0.02))
    progress.echo_power += current * (power - progress.echo_power)
    progress.loss += rate * (error * error - progress.loss)
    off_mean, off_previous = bounded(target - core.target_mean), bounded(target - core.last_target)
    progress.mean_baseline_loss += rate * (off_mean * off_mean - progress.mean_baseline_loss)
    progress.previous_baseline_loss += rate * (
        off_previous * off_previous - progress.previous_baseline_loss
    )
    residuals = residuals_of(model)
    if residuals.active:
        due = residuals.samples < WARM_UP or int(core.age) % STRIDE == 0
        if due and progress.judged and progress.bias < progress.noise:
            unit = 1.0 / root(evidence.loss)
            sample_residual(model, influence * unit, residuals.previous * unit)
        residuals.previous = influence
        residuals.recent_mean += rate * (influence - residuals.recent_mean)


@kernel
def _judge(model: Model) -> None:
    progress, evidence, settings = progress_of(model), evidence_of(model), stage_settings_of(model)
    size, shadowed = unknowns(model), shadow_of(model).active
    if evidence.age < (1.25 * size + 8.0 if shadowed else 2.0 * size + 10.0):
        return
    scouted = _scouted_bias(model)
    noise = (evidence.loss - scouted) / (1.0 + progress.unit_variance)
    noise = smaller(noise, 1.25 * (1.0 - 0.5 * SCOUT_STEP) * evidence.scout_loss)
    progress.noise = larger(noise, 0.01 * evidence.loss)
    young = 0.0 if settings.step else size / evidence.age  # the variance of a least-squares fit
    passing = _twins_bias(model, young, scouted)
    if settings.step:
        floor = evidence.reach / (2.0 - evidence.reach)
        if shadowed:
            passing = _shadow_bias(model, floor, passing)
        progress.rho = passing / (progress.noise * floor)
    else:
        progress.rho = _rho_without_floor(model, passing / progress.noise, young)
    if progress.rho + progress.alignment + progress.bias + abs(shadow_of(model).wander) < 1e300:
        progress.judged = 1.0
        _classify(model)
    else:  # data that changed size by a hundred digits overflowed a sum
        shadow_of(model).wander = 0.0
        restart_stages(model, 1.0)


@kernel
def _rho_without_floor(model: Model, bias: float, young: float) -> float:
    """`ρ` for a learner that shrinks its own step. Both arguments are shares of the noise."""
    progress, evidence = progress_of(model), evidence_of(model)
    is_chosen = row_of(model).rule == Rule.RLS.value  # its memory is the caller's, as a step is
    standing = larger(progress.unit_variance - where(is_chosen, 2.0, 1.0) * young, 0.0)
    if progress.loss < larger(0.1 * evidence.loss, 1e-10 * progress.mean_baseline_loss):
        bias = standing = 0.0  # an exact fit: only rounding error is left
    floor = larger(standing, TOLERANCE)
    if is_chosen:
        return (bias + young) / floor
    lag = smaller(standing / TRACKING, 1.0)  # a tuned step stays large only to balance a lag
    return bias / floor + larger(young, FEWEST_UNKNOWNS / evidence.age) / TOLERANCE + lag


@kernel
def _scouted_bias(model: Model) -> float:
    """The scout sees what the echo is too slow for, but only well above its own noise."""
    evidence = evidence_of(model)
    power = SCOUT_STEP / (2.0 - SCOUT_STEP)
    chance = evidence.loss * root(0.5 * power * recency(evidence.age, MEMORY))
    return where(evidence.lead > 4.5 * chance, evidence.lead, 0.0)


@kernel
def _twins_bias(model: Model, young: float, scouted: float) -> float:
    """Set the bias and alignment from the twins. Returns the bias that is not a penalty's doing.

    Bias that has decayed by `exp(-u)` echoes `u` times as loud, and `u` is the echo's power over
    its pull on the errors.
    """
    progress, evidence, settings = progress_of(model), evidence_of(model), stage_settings_of(model)
    travel, lasting = progress.travel, progress.lasting_echo_power
    alignment = 1.0
    if progress.lasting_echo_pull > larger(lasting, 0.0):
        alignment = lasting / progress.lasting_echo_pull
    decay = larger(alignment * travel, smaller(travel, 1.0) if settings.step else 1.0)
    power = progress.echo_power if settings.step else lasting - 1.5 * young * progress.noise
    echoed = smaller(larger(power, 0.0) / larger(decay * decay, 1e-30), evidence.loss)
    scouted_passing = where(settings.penalised != 0.0, 0.0, scouted)
    if row_of(model).rule != Rule.GRADIENT.value or whitening_of(model).active:
        # Newton steps leave no slow bias, and their first rows ring in the echo long after.
        progress.bias = larger(where(young < TOLERANCE, echoed, 0.0), scouted)
        progress.alignment = 1.0
        return scouted_passing
    progress.bias = larger(echoed, scouted)
    progress.alignment = smaller(decay / travel, 1.0)
    return larger(echoed, scouted_passing)


@kernel
def _shadow_bias(model: Model, floor: float, echoed: float) -> float:
    """`_twins_bias`, from the shadow. `floor` is the settled variance for a noise of 1."""
    progress, shadow = progress_of(model), shadow_of(model)
    rows, lifetime = shadow.unsolved, time_constant(model)
    refit(model)
    noise = progress.noise = larger(
        smaller(shadow.noise, 1.25 * progress.noise), 1e-6 * progress.noise
    )
    bias, progress.alignment = replayed_bias(model, noise)
    distance, strayed = distances(model)
    if stage_settings_of(model).penalised:
        progress.bias = larger(distance - progress.variance, 0.0)
        return smaller(bias, echoed)
    # An optimum on a random walk strays from the fit in step with the rows, and the model with it.
    span = larger(shadow.rows / (3.0 * lifetime) - 2.0, 2.0)
    rate = smaller(rows / larger(0.25 * evidence_of(model).age, 2.0 * lifetime), 1.0)
    strayed = (strayed - larger(progress.variance, noise * floor)) / (noise * floor * span)
    shadow.wander += rate * (strayed - shadow.wander)
    doubt = root(2.0 / unknowns(model)) / span
    lag = where(shadow.wander > 1.5 * doubt, shadow.wander * noise * floor, 0.0)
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
    # Without a fixed step the bias is the scout's, which comes and goes.
    back = where(stage_settings_of(model).step != 0.0, HYSTERESIS, 3.0)
    high = RHO_HIGH * where(stage == Stage.APPROACHING.value, 1.0 / HYSTERESIS, back)
    low = RHO_LOW * where(stage == Stage.SETTLED.value, HYSTERESIS, 1.0 / HYSTERESIS)
    if rho > high and not progress.misaligned:
        progress.stage = Stage.APPROACHING.value
    else:
        progress.stage = Stage.NEAR.value if rho > low else Stage.SETTLED.value
