"""Fixed curves of one column: bumps, steps and waves."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, ClassVar

from ..arrays import Floats
from .base import Features, Learning, PerColumn
from .columns import Bumps, Harmonics, Steps


class _Centred(Learning):
    _shape: ClassVar[type[Bumps]]
    _basis: Bumps

    def __init__(
        self, count: int = 8, span: tuple[float, float] | None = None, on: Any = None
    ) -> None:
        super().__init__(self._shape(count, *(span or ())), on)
        self.count, self.span = count, span

    def _learn_one_after(self, x: Features, y: Any, params: Any) -> None:
        """River's hook, so that a pipeline learns a row with the features it was predicted by."""
        self.learn_one(x)

    @property
    def centres(self) -> dict[Hashable, Floats]:
        """Where each learned column's centres are now."""
        return {column: self._basis.centres(slot) for column, slot in self._slots.items()}


class Gaussian(_Centred):
    """Bumps `exp(-(x - μⱼ)² / 2s²)` at evenly spaced centres μ, with s their spacing.

    Parameters
    ----------
    count
        Centres for each column.
    span
        The first and last centre. By default they follow the range of a column's first 64 values,
        outliers aside, and later move only if its values go well outside that range.
    on
        A column's name, or a list of them. By default, every column.

    Examples
    --------
    >>> bumps = Gaussian(3, span=(0, 20)).transform_one({"x": 10})
    >>> {name: round(height, 3) for name, height in bumps.items()}
    {'gaussian(x 1/3)': 0.607, 'gaussian(x 2/3)': 1.0, 'gaussian(x 3/3)': 0.607}
    """

    _shape = Bumps


class Sigmoid(_Centred):
    """Steps `1 / (1 + exp(-2(x - μⱼ) / s))`, placed as `Gaussian`'s bumps are.

    Examples
    --------
    >>> steps = Sigmoid(3, span=(0, 20)).transform_one({"x": 10})
    >>> {name: round(height, 3) for name, height in steps.items()}
    {'sigmoid(x 1/3)': 0.881, 'sigmoid(x 2/3)': 0.5, 'sigmoid(x 3/3)': 0.119}
    """

    _shape = Steps


class Fourier(PerColumn):
    """Waves `sin(2πhx / period)` and `cos(2πhx / period)`, for h from 1 to `harmonics`.

    Parameters
    ----------
    period
        The length of a cycle in the column's units, such as 24 for hours.
    harmonics
        More of them draw a sharper shape.
    on
        A column's name, or a list of them. By default, every column.

    Examples
    --------
    >>> Fourier(24, on="hour").transform_one({"hour": 48, "rain": 0.2})
    {'rain': 0.2, 'sin(2pi*hour/24)': 0.0, 'cos(2pi*hour/24)': 1.0}
    """

    def __init__(self, period: float = math.tau, harmonics: int = 1, on: Any = None) -> None:
        super().__init__(Harmonics(period, harmonics), on)
        self.period, self.harmonics = period, harmonics
