"""Whole-vector arithmetic, over the first `width` entries and their padding."""

from __future__ import annotations

from .jit import inlined
from .jit.lanes import Matrix, Number, Vector, blocks, four, lanes, larger, nth, smaller, total


@inlined
def within(value: Number, limit: float) -> Number:
    return larger(smaller(value, limit), -limit)


@inlined
def copy(source: Vector, into: Vector, width: int) -> None:
    for j in blocks(width):
        into[j] = source[j]


@inlined
def fill(vector: Vector, value: float, width: int) -> None:
    for j in blocks(width):
        vector[j] = value


@inlined
def add(factor: float, vector: Vector, into: Vector, width: int) -> None:
    """`into += factor·vector`."""
    for j in blocks(width):
        into[j] += factor * vector[j]


@inlined
def add_to_first(amount: float, vector: Vector) -> None:
    """As a block: reading a block straight after writing one float of it stalls."""
    vector[nth(0)] += four(amount, 0.0, 0.0, 0.0)


@inlined
def dot(first: Vector, second: Vector, width: int) -> float:
    products = lanes(0.0)
    for j in blocks(width):
        products += first[j] * second[j]
    return total(products)


@inlined
def multiply(vector: Vector, matrix: Matrix, into: Vector, width: int) -> None:
    """`into = vectorᵀ·matrix`, four rows at a time, so that no sum waits on a long chain."""
    fill(into, 0.0, width)
    for i in range(0, width, 4):
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for j in blocks(width):
            half = into[j] + a * matrix[i][j] + b * matrix[i + 1][j]
            into[j] = half + c * matrix[i + 2][j] + d * matrix[i + 3][j]
