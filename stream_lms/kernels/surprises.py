"""Values far outside what a feature has shown, for the automatic step.

A weight learned over a narrow range is known only as well as that range allows. Far outside it, a
weight that is mostly noise would wreck the prediction, and the error would then be blamed on every
feature alike.
"""

from __future__ import annotations

from .control import control_of
from .core import core_of, row_of
from .evidence import evidence_of
from .jit import inlined, kernel
from .jit.lanes import LANES, any_of, block_at, blocks, dot, lane, lanes, larger, root, smaller
from .jit.state import Model
from .scaling import TINY, scales_of, trusted_variance

FAR = 12.0  # standard deviations; a flag that is seldom set stays within 10
VERY_FAR = 100.0  # past it, the farther the value, the more its weight must explain
SURE = 10.0  # times the noise that the step leaves in a weight
WEAK = 0.25  # of the loss: a weight that explains less may be left over from a larger step


@inlined
def is_surprising(model: Model) -> bool:
    scales, x, far = scales_of(model), row_of(model).x, lanes(0.0) > 0.0
    for j in blocks(model.width):
        deviation, variance = x[j] - scales.centre[j], trusted_variance(model, j)
        far |= (deviation * deviation > FAR * FAR * variance) & (variance > TINY)
    return any_of(far)


@kernel
def _squared_score(model: Model, i: int) -> float:
    """0 for a value that is not far."""
    deviation = row_of(model).x[i] - scales_of(model).centre[i]
    variance = lane(trusted_variance(model, block_at(i - i % LANES)), i % LANES)
    square = deviation / variance * deviation if variance > TINY else 0.0
    return smaller(square, 1e200) if square > FAR * FAR else 0.0


@kernel
def hedge(model: Model) -> float:
    """The prediction, with each weight that could be noise followed no farther than `FAR`."""
    weights, scales = core_of(model).weights, scales_of(model)
    doubtful = larger(SURE * SURE * control_of(model).step, WEAK) * evidence_of(model).loss
    prediction = 0.0
    for i in range(model.width):
        value, square = row_of(model).x[i], _squared_score(model, i)
        explained = weights[i] * weights[i] * scales.variance[i]
        if square and explained < doubtful * larger(root(square) / VERY_FAR, 1.0):
            value = scales.centre[i] + (value - scales.centre[i]) * FAR / root(square)
        prediction += weights[i] * value
    return prediction


@kernel
def absorb_surprise(model: Model, target: float) -> float:
    """Take a Kalman step on the far features alone, and return the error that is left."""
    weights, x, centre = core_of(model).weights, row_of(model).x, scales_of(model).centre
    error, step, doubt = target - dot(weights, x, model.width), control_of(model).step, 1.0
    for i in range(1, model.width):
        doubt += step * _squared_score(model, i)
    for i in range(1, model.width):
        square = _squared_score(model, i)
        if square:
            change = step * square / doubt * error / (x[i] - centre[i])
            weights[i] += change
            weights[0] -= change * centre[i]
    return error / doubt
