"""The bases of one numeric column, as the engine and the River transformers use them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np

from ..arrays import Floats, Ints
from ..errors import UserError
from ..kernels import bases

MAX_COUNT, MAX_DEGREE = 256, 20


def checked_count(name: str, count: int, least: int = 1, most: int = MAX_COUNT) -> int:
    if not isinstance(count, int | np.integer) or not least <= count <= most:
        raise UserError(f"{name} must be a whole number from {least} to {most}, not {count!r}")
    return int(count)


class ColumnBasis(ABC):
    """Turns each value of a column into `width` features.

    `state` has a row for each slot (a key, or a column), and a new slot's row is all zeros.
    Nothing else changes, so storing a slot means storing its row.
    """

    keeps_column = False  # whether the column itself stays a feature beside the new ones

    def __init__(self, width: int, state_size: int = 0) -> None:
        self.width = width
        self.state: Floats = np.zeros((1, state_size))

    @abstractmethod
    def names(self, column: Hashable) -> list[str]:
        """The new features' names. The column's own name is never among them."""

    @abstractmethod
    def fill(self, values: Floats, slots: Ints, learn: bool, out: Floats) -> None:
        """`expand` without its checks."""

    def reserve(self, slots: int) -> None:
        """Give `state` at least this many rows."""
        rows = len(self.state)
        if slots > rows:
            self.state = np.pad(self.state, ((0, max(slots - rows, rows)), (0, 0)))

    def expand(self, values: Floats, slots: Ints | None = None, learn: bool = True) -> Floats:
        """The (n, width) features of finite or NaN values, the same however they are chunked."""
        if slots is None:
            slots = np.zeros(len(values), np.int64)
        self.reserve(int(slots.max(initial=0)) + 1)
        out = np.empty((len(values), self.width))
        # One array type for every caller: each other type would be compiled afresh.
        values, slots = np.array(values, np.float64), np.array(slots, np.int64)
        self.fill(values, slots, learn, out)
        return out


class Powers(ColumnBasis):
    keeps_column = True

    def __init__(self, degree: int = 2) -> None:
        super().__init__(checked_count("degree", degree, most=MAX_DEGREE) - 1)

    def names(self, column: Hashable) -> list[str]:
        return [f"{column}^{power}" for power in range(2, self.width + 2)]

    def fill(self, values: Floats, slots: Ints, learn: bool, out: Floats) -> None:
        parents = np.arange(-1, self.width)
        powers = np.empty((len(values), len(parents)))
        bases.products(values.reshape(-1, 1), parents, np.zeros_like(parents), powers)
        out[:] = powers[:, 1:]


class Harmonics(ColumnBasis):
    def __init__(self, period: float = math.tau, harmonics: int = 1) -> None:
        if not 0 < period < math.inf:
            raise UserError(f"period must be a positive number, not {period!r}")
        super().__init__(2 * checked_count("harmonics", harmonics))
        self.period = float(period)

    def names(self, column: Hashable) -> list[str]:
        names = []
        for harmonic in range(1, self.width // 2 + 1):
            if self.period == math.tau:
                angle = f"{column}" if harmonic == 1 else f"{harmonic}*{column}"
            else:
                angle = f"{2 * harmonic}pi*{column}/{self.period:.10g}"
            names += [f"sin({angle})", f"cos({angle})"]
        return names

    def fill(self, values: Floats, slots: Ints, learn: bool, out: Floats) -> None:
        bases.harmonics(values, self.period, out)


class Bumps(ColumnBasis):
    shape = "gaussian"

    def __init__(self, count: int = 8, low: float | None = None, high: float | None = None) -> None:
        self._given: Floats | None = None
        if low is not None or high is not None:
            if low is None or high is None or not 0 < high - low < math.inf:
                raise UserError(f"a span needs a low end and a higher one, not {low} and {high}")
            self._given = np.array([[low, high]], np.float64)
        state_size = bases.SPAN_STATE_SIZE if self._given is None else 0
        super().__init__(checked_count("count", count, least=2), state_size)

    def names(self, column: Hashable) -> list[str]:
        return [f"{self.shape}({column} {i + 1}/{self.width})" for i in range(self.width)]

    def centres(self, slot: int = 0) -> Floats:
        span = self.state[slot] if self._given is None else self._given[0]
        return np.linspace(float(span[bases.LOW]), float(span[bases.HIGH]), self.width)

    def fill(self, values: Floats, slots: Ints, learn: bool, out: Floats) -> None:
        sigmoid = self.shape == "sigmoid"
        if self._given is None:
            bases.centred(values, slots, self.state, sigmoid, learn, out)
        else:
            bases.centred(values, slots * 0, self._given, sigmoid, False, out)


class Steps(Bumps):
    shape = "sigmoid"


class PastValues(ColumnBasis):
    """A row's features never hold its own value, so the column may be the target."""

    keeps_column = True

    def __init__(self, count: int = 1) -> None:
        super().__init__(checked_count("count", count, most=10_000), 1 + count)

    def names(self, column: Hashable) -> list[str]:
        return [f"{column}[t-{lag}]" for lag in range(1, self.width + 1)]

    def fill(self, values: Floats, slots: Ints, learn: bool, out: Floats) -> None:
        bases.lags(values, slots, self.state if learn else self.state.copy(), out)


_SPECS: dict[str, tuple[type[ColumnBasis], tuple[type, ...], str]] = {
    "poly": (Powers, (int,), "poly[:DEGREE]"),
    "gaussian": (Bumps, (int, float, float), "gaussian[:COUNT[:LOW:HIGH]]"),
    "sigmoid": (Steps, (int, float, float), "sigmoid[:COUNT[:LOW:HIGH]]"),
    "fourier": (Harmonics, (float, int), "fourier[:PERIOD[:HARMONICS]]"),
    "lags": (PastValues, (int,), "lags[:COUNT]"),
}


def parse(spec: str) -> ColumnBasis:
    """Build a column's basis from its command-line form.

    >>> parse("fourier:24:2").names("hour")
    ['sin(2pi*hour/24)', 'cos(2pi*hour/24)', 'sin(4pi*hour/24)', 'cos(4pi*hour/24)']
    """
    kind, *arguments = spec.strip().lower().split(":")
    if kind not in _SPECS:
        forms = ", ".join(form for _, _, form in _SPECS.values())
        raise UserError(f"unknown basis {spec!r}; use one of {forms}")
    build, types, form = _SPECS[kind]
    try:
        typed = zip(types[: len(arguments)], arguments, strict=True)
        return build(*(convert(text) for convert, text in typed))
    except UserError as error:
        raise UserError(f"basis {spec!r}: {error}") from None
    except ValueError:
        raise UserError(f"basis {spec!r} does not have the form {form}") from None
