"""The search's heavy arithmetic.

BLAS would start threads, and its sums change with their number and with the processor. These
add in one fixed order, so that the same rows choose the same terms everywhere.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.jit import entry
from ...kernels.jit.calls import vector_at
from ...kernels.jit.lanes import LANES, blocks, lanes, larger, total


def inner_products(left: Floats, right: Floats) -> Floats:
    """`left @ right.T`, for rows whose length is a multiple of `LANES`."""
    if left.shape[1] != right.shape[1] or left.shape[1] % LANES:
        raise ValueError(f"rows of {left.shape[1]} and {right.shape[1]} values")
    products = np.empty((len(left), len(right)))
    _inner_products(_starts(left), _starts(right), left.shape[1], left is right, products)
    return np.where(np.tri(len(left)), products, products.T) if left is right else products


def product_scores(parents: Floats, residual: Floats, values: Floats, hinges: Floats) -> Floats:
    """`(Σ r·p·f)² / Σ (p·f)²` for each parent `p` and each factor `f`, which is never stored.

    A line of `hinges` is `(row, sign, bend, floor)`, for `f = max(sign·values[row] - bend, floor)`.
    """
    if not parents.shape[1] == len(residual) == values.shape[1] or len(residual) % LANES:
        raise ValueError(f"rows of {parents.shape[1]} and {values.shape[1]} values")
    scores, rows = np.empty((len(parents), len(hinges))), _starts(values)[hinges[:, 0].astype(int)]
    _product_scores(
        _starts(parents), _starts(residual[None])[0], rows, hinges, len(residual), scores
    )
    return scores


@cache
def load_kernels() -> None:
    """Compile or load them at a model's first row, where the driver's own wait falls."""
    square = np.eye(LANES)
    sweep(inner_products(square, square), 0, 1.0)
    subtract_rows(square[0], square, np.zeros(LANES))
    product_scores(square, square[0], square, np.zeros((1, 4)))


def _starts(rows: Floats) -> Ints:
    if rows.dtype != np.float64 or rows.strides[1] != 8:
        raise ValueError("each row must be contiguous floats")
    starts: Ints = rows.ctypes.data + rows.strides[0] * np.arange(len(rows))
    return starts


@entry
def _inner_products(left: Ints, right: Ints, length: int, lower_half: bool, out: Floats) -> None:
    """Four rows by two at a time, which keeps the processor multiplying rather than loading."""
    last, last_right = len(left) - 1, len(right) - 1
    for i in range(0, len(left), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b = vector_at(left[i]), vector_at(left[i1])
        c, d = vector_at(left[i2]), vector_at(left[i3])
        for j in range(0, i3 + 1 if lower_half else len(right), 2):
            j1 = min(j + 1, last_right)
            u, v = vector_at(right[j]), vector_at(right[j1])
            au = bu = cu = du = av = bv = cv = dv = lanes(0.0)
            for k in blocks(length):
                au, av = au + a[k] * u[k], av + a[k] * v[k]
                bu, bv = bu + b[k] * u[k], bv + b[k] * v[k]
                cu, cv = cu + c[k] * u[k], cv + c[k] * v[k]
                du, dv = du + d[k] * u[k], dv + d[k] * v[k]
            out[i, j], out[i, j1] = total(au), total(av)
            out[i1, j], out[i1, j1] = total(bu), total(bv)
            out[i2, j], out[i2, j1] = total(cu), total(cv)
            out[i3, j], out[i3, j1] = total(du), total(dv)


@entry
def _product_scores(
    parents: Ints, residual: int, rows: Ints, hinges: Floats, length: int, out: Floats
) -> None:
    """Four parents at a time."""
    last, r = len(parents) - 1, vector_at(residual)
    for i in range(0, len(parents), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b = vector_at(parents[i]), vector_at(parents[i1])
        c, d = vector_at(parents[i2]), vector_at(parents[i3])
        for j in range(len(rows)):
            v, sign, bend, floor = vector_at(rows[j]), hinges[j, 1], hinges[j, 2], hinges[j, 3]
            ar = br = cr = dr = lanes(0.0)
            aa = bb = cc = dd = lanes(1e-300)
            for k in blocks(length):
                f = larger(sign * v[k] - bend, floor)
                af, bf, cf, df = a[k] * f, b[k] * f, c[k] * f, d[k] * f
                ar, br, cr, dr = ar + af * r[k], br + bf * r[k], cr + cf * r[k], dr + df * r[k]
                aa, bb, cc, dd = aa + af * af, bb + bf * bf, cc + cf * cf, dd + df * df
            out[i, j], out[i1, j] = total(ar) ** 2 / total(aa), total(br) ** 2 / total(bb)
            out[i2, j], out[i3, j] = total(cr) ** 2 / total(cc), total(dr) ** 2 / total(dd)


@entry
def subtract_rows(weights: Floats, rows: Floats, out: Floats) -> None:
    """`out -= weights @ rows`."""
    for i in range(len(rows)):
        weight = weights[i]
        if weight:
            for k in range(len(out)):
                out[k] -= weight * rows[i, k]


@entry
def sweep(gram: Floats, k: int, sign: float) -> None:
    """Bring column k into the regression (sign 1) or take it out (-1): the sweep operator."""
    pivot = gram[k, k]
    for i in range(len(gram)):
        if i != k:
            ratio = gram[i, k] / pivot
            for j in range(len(gram)):
                gram[i, j] -= ratio * gram[k, j]
            gram[i, k] = sign * ratio
    for j in range(len(gram)):
        gram[k, j] = gram[j, k]
    gram[k, k] = -1.0 / pivot
