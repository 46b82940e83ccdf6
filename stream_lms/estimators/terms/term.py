"""What a term is: a product of up to three factors, each a value or a hinge of one."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Shape(IntEnum):
    PLAIN = 0  # v - mean
    ABOVE = 1  # max(v - knot, 0)
    BELOW = -1  # max(knot - v, 0)


class Factor(NamedTuple):
    """A function of one source. At lag 0 it reads the row itself, at 1 the last row learned."""

    source: int  # TARGET, FORECAST, or FEATURES + a feature's position
    lag: int = 0
    shape: Shape = Shape.PLAIN
    knot: float = 0.0


Term = tuple[Factor, ...]  # sorted, so that equal products are equal; () is the constant
