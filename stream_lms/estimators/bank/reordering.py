"""Moves models between banks whose features differ, matching them by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.inputs.moments import CONSTANT
from ...kernels.inputs.sparse import FIRST_PLACE
from ...kernels.jit.lanes import LANES
from ...kernels.jit.state import FIELDS, Plan
from ...kernels.layout import RING, SERVED, Layout, field_view, rearrange

if TYPE_CHECKING:
    from .bank import Bank

# Two primes for capacities, so that a field's shape shows which of its axes run over features.
_BLOCK, _REST = 1009, 1013
_TRIANGULAR = ("Factors.upper", "MemberFactors.upper")


def _over_features(rows: Floats, layout: Layout, key: str, size: int) -> tuple[Floats, list[int]]:
    """A field with each feature's floats on an axis of their own, and the axes over features."""
    shape, view = (
        FIELDS[key].shape(Plan({"window": 1, "horizon": 2}, _BLOCK, _REST)),
        field_view(rows, layout, key),
    )
    if len(shape) == 1 and shape[0] % size == 0:
        return view.reshape(len(rows), -1, shape[0] // size), [1]
    return view, [axis + 1 for axis, length in enumerate(shape) if length == size]


def clear_places(rows: Floats, layout: Layout, places: Sequence[int]) -> None:
    """Make some of the rest's features new again."""
    for key in layout.keys() - {SERVED, RING} if places else ():
        view, axes = _over_features(rows, layout, key, _REST)
        if axes:
            view[:, places] = 0.0


def move_by_name(rows: Floats, old: Bank, into: Floats, new: Bank) -> None:
    """A feature that only `old` has is taken to stay at its mean."""
    rearrange(rows, old.layout, into, new.layout)
    moves = np.array(
        [(at, new.positions.get(name, -1)) for name, at in old.positions.items()], np.int64
    ).reshape(-1, 2)
    was_dense, is_dense, is_sparse = (
        moves[:, 0] < FIRST_PLACE,
        (moves[:, 1] >= 0) & (moves[:, 1] < FIRST_PLACE),
        moves[:, 1] >= FIRST_PLACE,
    )
    entries = np.vstack([[0, 0], moves[was_dense & is_dense] + 1])
    places = moves[~was_dense & is_sparse] - FIRST_PLACE
    if (entries[:, 0] == entries[:, 1]).all() and len(entries) > len(old.block):
        _select(rows, old.layout, into, new.layout, _REST, places)
    else:
        _select(rows, old.layout, into, new.layout, _BLOCK, entries)
        _select(rows, old.layout, into, new.layout, _REST, places)
        _fold_means(rows, old.layout, into, new.layout, moves[was_dense & ~is_dense, 0] + 1)
        _refactor(rows, old.layout, into, new.layout, entries)
        field_view(into, new.layout, "Whitening.updates")[:] = 0.0
        if RING in new.layout:
            field_view(into, new.layout, RING)[:] = field_view(into, new.layout, SERVED)[:, None]


def _select(rows: Floats, old: Layout, into: Floats, new: Layout, size: int, moves: Ints) -> None:
    for key in (old.keys() & new.keys()) - {SERVED, RING, *_TRIANGULAR}:
        (source, axes), (target, _) = (
            _over_features(rows, old, key, size),
            _over_features(into, new, key, size),
        )
        if axes:
            source_at, target_at = (
                [slice(None)] * axes[0] + list(np.ix_(*[at] * len(axes))) for at in moves.T
            )
            target[:] = 0.0
            target[tuple(target_at)] = source[tuple(source_at)]


def _fold_means(rows: Floats, old: Layout, into: Floats, new: Layout, gone: Ints) -> None:
    mean = field_view(rows, old, "Means.mean")[:, gone, None]
    for key in old.keys() & new.keys() & {"Core.weights", "Overlap.weights", "Ensemble.weights"}:
        lost = _over_features(rows, old, key, _BLOCK)[0][:, gone] * mean
        _over_features(into, new, key, _BLOCK)[0][:, 0] += lost.sum(axis=1)


def _refactor(rows: Floats, old: Layout, into: Floats, new: Layout, entries: Ints) -> None:
    """Least squares on the features that are left, in their new order, from the sums behind `U`."""
    for title in ("Factors", "MemberFactors"):
        if f"{title}.upper" not in old.keys() & new.keys():
            continue
        diagonal, factor = _unpacked(rows, old, title)
        width = new["Core.weights"][1][0]
        moved = np.zeros((*factor.shape[:-1], width + 1))
        moved[..., entries[:, 1]], moved[..., -1] = factor[..., entries[:, 0]], factor[..., -1]
        new_diagonal, new_factor = (
            np.zeros((*diagonal.shape[:-1], width)),
            np.zeros((*diagonal.shape[:-1], width, width + 1)),
        )
        sizes = np.einsum(
            "...i,...ij,...ij->...j", diagonal[..., 1:], moved[..., 1:, :], moved[..., 1:, :]
        )
        for i in np.sort(entries[:, 1]):  # weighted Gram-Schmidt
            column = moved[..., i].copy()
            known = (diagonal * column * column).sum(axis=-1)
            known = new_diagonal[..., i] = np.where(
                known > 1e-24 * sizes[..., i] + CONSTANT, known, 0.0
            )
            shares = np.einsum("...k,...kj->...j", diagonal * column, moved[..., i + 1 :])
            shares = new_factor[..., i, i + 1 :] = (
                shares / np.where(known, known, np.inf)[..., None]
            )
            moved[..., i + 1 :] -= column[..., None] * shares[..., None, :]
        _pack(into, new, title, new_diagonal, new_factor)
    if "Factors.upper" in new:
        started = field_view(into, new, "Factors.started")
        started[:] = np.minimum(started, len(entries))


def _unpacked(rows: Floats, layout: Layout, title: str) -> tuple[Floats, Floats]:
    """`D` and `[U | z]` of each slot and lane."""
    diagonal, solution = (
        _over_features(rows, layout, f"{title}.{name}", _BLOCK)[0].swapaxes(1, 2)
        for name in ("diagonal", "solution")
    )
    upper, width = field_view(rows, layout, f"{title}.upper"), diagonal.shape[-1]
    factor = np.zeros((*diagonal.shape, width + 1))
    if title == "Factors":
        factor[..., :-1] = upper[:, None]
    else:
        columns, lines = np.tril_indices(width, -1)
        factor[..., lines, columns] = upper.reshape(len(rows), -1, LANES).swapaxes(1, 2)
    factor[..., -1] = solution
    return diagonal, factor + np.eye(width, width + 1)


def _pack(rows: Floats, layout: Layout, title: str, diagonal: Floats, factor: Floats) -> None:
    for name, values in (("diagonal", diagonal), ("solution", factor[..., -1])):
        _over_features(rows, layout, f"{title}.{name}", _BLOCK)[0][:] = values.swapaxes(1, 2)
    upper = field_view(rows, layout, f"{title}.upper")
    if title == "Factors":
        upper[:] = factor[:, 0, :, :-1]
    else:
        columns, lines = np.tril_indices(diagonal.shape[-1], -1)
        upper[:] = factor[..., lines, columns].swapaxes(1, 2).reshape(len(rows), -1)
