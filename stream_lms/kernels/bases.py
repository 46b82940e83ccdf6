"""Basis functions. Each fills one row of `out` per value, and a NaN value gives NaNs.

Those that learn take an `out` with no columns to do nothing else.
"""

import math

import numpy as np

from ..arrays import Floats, Ints
from .jit import entry, kernel

# A slot's state for placing centres: their span, and a sorted sample of distinct values.
LOW, HIGH, SEEN, HELD, SAMPLE = range(5)
SAMPLE_SIZE = 64
SPAN_STATE_SIZE = SAMPLE + SAMPLE_SIZE


@entry
def products(X: Floats, parents: Ints, factors: Ints, out: Floats) -> None:
    """Term t is an earlier term, `parents[t]` (1 if that is negative), times a column of X."""
    for row in range(len(X)):
        for term in range(len(parents)):
            parent = parents[term]
            value = X[row, factors[term]]
            out[row, term] = value if parent < 0 else value * out[row, parent]


@entry
def harmonics(values: Floats, period: float, out: Floats) -> None:
    """sin(2πhx/period) and cos(2πhx/period) for h = 1, 2, ..., by angle addition."""
    for row in range(len(values)):
        # fmod is exact, so a Unix time keeps all the digits of its phase.
        value = values[row]
        angle = (value if abs(value) < period else np.fmod(value, period)) * (2 * math.pi / period)
        sin, cos = math.sin(angle), math.cos(angle)
        sin_h, cos_h = sin, cos
        for column in range(0, out.shape[1], 2):
            out[row, column], out[row, column + 1] = sin_h, cos_h
            sin_h, cos_h = sin_h * cos + cos_h * sin, cos_h * cos - sin_h * sin


@entry
def lags(values: Floats, slots: Ints, state: Floats, out: Floats) -> None:
    """Each row gets the last known values of its slot, newest first, and then joins them.

    A slot's state is the number of values held, then the values.
    """
    count = state.shape[1] - 1
    for row in range(len(values)):
        slot = slots[row]
        held = state[slot, 0]
        for lag in range(out.shape[1]):
            out[row, lag] = state[slot, 1 + lag] if lag < held else math.nan
        if not math.isnan(values[row]):
            for lag in range(count, 1, -1):
                state[slot, lag] = state[slot, lag - 1]
            state[slot, 1] = values[row]
            state[slot, 0] = min(held + 1, count)


@kernel
def _sample(state: Floats, slot: int, value: float) -> bool:
    """Keep a uniform sample of the values (reservoir sampling). True if it changed."""
    state[slot, SEEN] += 1
    seen, held = int(state[slot, SEEN]), int(state[slot, HELD])
    gap = held
    if held == SAMPLE_SIZE:
        # A hash of the count stands in for a random draw, so that a replay repeats it.
        draw = (seen * 0x9E3779B1) & 0xFFFFFFFF
        draw = ((draw ^ (draw >> 15)) * 0x2C1B3C6D) & 0xFFFFFFFF
        gap = int((draw ^ (draw >> 12)) * 2.0**-32 * seen)
        if gap >= SAMPLE_SIZE:
            return False
    for at in range(SAMPLE, SAMPLE + held):
        if state[slot, at] == value:
            return False
    held = min(held + 1, SAMPLE_SIZE)
    state[slot, HELD] = held
    at = SAMPLE + gap
    while at > SAMPLE and state[slot, at - 1] > value:
        state[slot, at] = state[slot, at - 1]
        at -= 1
    while at < SAMPLE + held - 1 and state[slot, at + 1] < value:
        state[slot, at] = state[slot, at + 1]
        at += 1
    state[slot, at] = value
    return True


@kernel
def _place(state: Floats, slot: int) -> None:
    """Span the sample without its far outliers (Tukey's fences)."""
    held = int(state[slot, HELD])
    first, last = SAMPLE, SAMPLE + held - 1
    lower, upper = state[slot, first + held // 4], state[slot, last - held // 4]
    while state[slot, first] < lower - 3 * (upper - lower):
        first += 1
    while state[slot, last] > upper + 3 * (upper - lower):
        last -= 1
    low, high = state[slot, first], state[slot, last]
    width = state[slot, HIGH] - state[slot, LOW]
    # Moving the centres changes what the weights mean. Once the sample is full, it takes
    # values well outside the span, or a span far too wide.
    outside = max(state[slot, LOW] - low, high - state[slot, HIGH])
    if state[slot, SEEN] <= SAMPLE_SIZE or outside > 0.4 * width or 3 * (high - low) < width:
        state[slot, LOW], state[slot, HIGH] = low, high


@entry
def centred(
    values: Floats, slots: Ints, state: Floats, sigmoid: bool, learn: bool, out: Floats
) -> None:
    """exp(-u²/2) or 1/(1 + exp(-2u)), where u is the distance to a centre in spacings.

    The centres are spread evenly over the slot's span. Before there is one, all are 0.
    """
    count = out.shape[1]
    for row in range(len(values)):
        slot, value = slots[row], values[row]
        # A row is expanded as it would have been predicted: before it can move the centres.
        low, width = state[slot, LOW], state[slot, HIGH] - state[slot, LOW]
        if learn and not math.isnan(value) and _sample(state, slot, value):
            _place(state, slot)
        if math.isnan(value) or width == 0 or count == 0:
            for centre in range(count):
                out[row, centre] = value - value
            continue
        position = (value - low) / width * (count - 1)
        # One centre follows from its neighbour by a product, which saves an exp for each.
        if sigmoid:
            odds = math.exp(-2 * position)
            for centre in range(count):
                out[row, centre] = 1 / (1 + odds)
                odds *= math.e**2
        else:
            nearest = int(min(max(position + 0.5, 0), count - 1))
            offset = min(max(position - nearest, -40), 40)
            peak, tilt = math.exp(-0.5 * offset * offset), math.exp(offset)
            height, ratio = peak, math.exp(-0.5) * tilt
            for centre in range(nearest, count):
                out[row, centre] = height
                height, ratio = _flushed(height * ratio), ratio * (1 / math.e)
            height, ratio = peak, math.exp(-0.5) / tilt
            for centre in range(nearest, -1, -1):
                out[row, centre] = height
                height, ratio = _flushed(height * ratio), ratio * (1 / math.e)


@kernel
def _flushed(height: float) -> float:
    """Zero for a height too small to matter; arithmetic on denormals is slow."""
    return height if height > 1e-30 else 0.0
