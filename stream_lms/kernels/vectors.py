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
    """`into = vectorᵀ·matrix`."""
    for j in blocks(width):
        products = lanes(0.0)
        for i in range(width):
            products += vector[i] * matrix[i][j]
        into[j] = products
