"""Checks on constructor arguments."""

from math import inf
from numbers import Real
from typing import Any

from ..errors import UserError


def within(name: str, value: Any, low: float = 0.0, high: float = inf, ends: str = "[)") -> float:
    """The value as a float, if it lies in the interval; a square bracket includes its end."""
    if isinstance(value, Real):
        number = float(value)
        if (
            low < number < high
            or (number, ends[0]) == (low, "[")
            or (number, ends[1]) == (high, "]")
        ):
            return number
    raise UserError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}"
    )


def whole(name: str, value: Any, most: int) -> int:
    """The value as a number of rows, from 1 up."""
    if within(name, value, 1, most, "[]") % 1:
        raise UserError(f"{name} must be a whole number of rows, not {value!r}")
    return int(value)
