"""Opens a model's state of format 1. Only what belonged to a mechanism that is gone is dropped."""

from __future__ import annotations

import numpy as np

from ...arrays import Floats
from ...kernels.inputs.scaling import RANGE
from ...kernels.jit.lanes import LANES
from ...kernels.layout import Layout, field_view, rearrange

# Each field's name in format 1, where it had another.
FORMER_NAMES = {
    "Means.mean": "Core.mean",
    "Moments.variance": "Scales.variance",
    "Gaps.missing_values": "Core.missing_values",
    "Gaps.awaited": "Core.awaited",
    "Gaps.count": "Core.gaps",
    "Jumps.spikes": "Core.spikes",
    "Jumps.target_moves": "Guard.rows",
    "Jumps.previous": "Guard.previous",
    "Jumps.largest": "Guard.reach",
    "Typical.error": "Descent.typical_error",
    "Typical.streak": "Descent.streak",
    "Momentum.largest_target": "Descent.largest_target",
    "Momentum.velocity": "Descent.velocity",
    "Sensitivity.to_step": "Evidence.echo",
    "Sensitivity.probe": "Evidence.scout",
    "Evidence.probe_loss": "Evidence.scout_loss",
    "Level.step": "Control.level",
    "Level.taken": "Control.level_taken",
    "Level.sensitivity": "Control.level_echo",
    "Progress.power": "Progress.echo_power",
    "Progress.lasting_power": "Progress.lasting_echo_power",
    "Progress.lasting_pull": "Progress.lasting_echo_pull",
    "Scores.target_mean": "Core.target_mean",
    "Scores.last_target": "Core.last_target",
    "Scores.rows": "Core.age",
    "Scores.loss": "Progress.loss",
    "Scores.mean_baseline_loss": "Progress.mean_baseline_loss",
    "Scores.previous_baseline_loss": "Progress.previous_baseline_loss",
    "Moments.target_mean": "Core.target_mean",
    "MemberFactors.loss": "Members.loss",
}


def is_format_1(layout: Layout) -> bool:
    return "Guard.rows" in layout


def migrate(rows: Floats, old: Layout, into: Floats, new: Layout, block: int) -> None:
    """Fill zeroed slots. Format 1 had one run of features; those past `block` join the rest."""
    rows = np.nan_to_num(rows, posinf=0.0, neginf=0.0)

    def was(key: str) -> Floats:
        return field_view(rows, old, key)

    def now(key: str) -> Floats:
        return field_view(into, new, key)

    weights, is_ensemble = was("Core.weights").copy(), "Members.weights" in old
    if is_ensemble:
        weights += np.einsum("sm,smf->sf", was("Mix.shares"), was("Members.weights"))
        weights[:, 0] += was("Mix.offset")
    if "Rest.weights" in new:
        tail = slice(block + 1, block + 1 + now("Rest.weights").shape[1])
        size = weights[:, tail].shape[1]
        now("Rest.weights")[:, :size], origin = weights[:, tail], was("Core.origin")[:, tail]
        now("Rest.mean")[:, :size] = was("Core.mean")[:, tail] + origin
        if "Scales.variance" in old:
            now("Rest.variance")[:, :size] = was("Scales.variance")[:, tail]
        # How often each was present is not known, so the next values set the scale anew.
        now("Rest.count")[:, :size] = 2.0 * (weights[:, tail] != 0.0)
        now("Rest.last_row")[:, :size] = was("Core.age")[:, None]
        weights[:, 0] -= (weights[:, tail] * origin).sum(axis=1)
    for key, (_, shape) in old.items():
        if shape and shape[-1] == weights.shape[1] and key.partition(".")[0] not in _NOT_BY_FEATURE:
            was(key)[..., block + 1 :] = 0.0
    weights[:, block + 1 :] = was("Core.mean")[:, 0] = 0.0
    if "Scales.variance" in old:
        was("Scales.variance")[:, 0] = 0.0
    renamed = {key: old[former] for key, former in FORMER_NAMES.items() if former in old}
    rearrange(rows, old | renamed, into, new)

    width = min(weights.shape[1], now("Core.weights").shape[1])
    now("Core.usual_weight")[:] = was("Control.usual_weight") + was("Members.mean_weight")
    now("Moments.target_variance")[:] = was("Restraint.target_variance") + was("Members.spread")
    now("Scores.has_been_negative")[:] = 1.0  # not known, so not assumed otherwise
    now("Interval.multiplier")[:] *= was("Interval.rows") > 0
    if "Scales.extent" in new:
        now("Scales.extent")[:, 1:width] = RANGE * was("Restraint.widest")[:, 1:width]
    if not is_ensemble:
        now("Core.weights")[:, :width] = weights[:, :width]
    elif "MemberFactors.upper" in old and "Rest.weights" not in new:
        now("Overlap.weights")[:, :width] = was("Core.weights")[:, :width]
        now("Core.weights")[:, :width] = (weights - was("Core.weights"))[:, :width]
        members = was("Members.weights")[..., :width].swapaxes(1, 2)
        now("Ensemble.weights")[:, : LANES * width] = members.reshape(len(rows), -1)
        now("Ensemble.recalled")[:] = was("Mix.recalled")[:, [0, 2, 3, 4]]
        _migrate_mix(was("Mix.gram"), was("Mix.moments"), into, new)
    else:  # a wide one kept no factors, so its weights are where the members start from
        now("Overlap.weights")[:, :width], now("Core.weights")[:] = weights[:, :width], 0.0
        for name in ("diagonal", "solution", "upper"):
            now(f"MemberFactors.{name}")[:] = 0.0


_NOT_BY_FEATURE = ("Interval", "Mix", "MemberFactors", "Bounds")


def _migrate_mix(gram: Floats, moments: Floats, into: Floats, new: Layout) -> None:
    """The mix kept its normal equations, and now keeps their factors."""
    gram, moments = (
        sums.reshape(len(sums), -1, LANES)[..., [0, 0, 1, 1]] for sums in (gram, moments)
    )
    kept = np.array([0, 1, 2, 3, 5, 6, 7])  # the mean target and the level's residual are gone
    terms, row, column = len(kept), np.maximum.outer(kept, kept), np.minimum.outer(kept, kept)
    gram = gram[:, row * (row + 1) // 2 + column]
    sums = np.concatenate([gram, moments[:, None, kept]], axis=1)
    diagonal = field_view(into, new, "MixFactors.diagonal").reshape(-1, terms, LANES)
    for k in range(terms):
        known = diagonal[:, k] = np.where(sums[:, k, k] > 1e-12 * gram[:, k, k], sums[:, k, k], 0.0)
        column = sums[:, :, k].copy()
        sums[:, :, k] /= np.where(known, known, np.inf)[:, None]
        sums[:, :, k + 1 :] -= sums[:, :, k, None] * column[:, None, k + 1 : terms]
    below = np.tril_indices(terms, -1)
    field_view(into, new, "MixFactors.upper")[:] = sums[:, below[0], below[1]].reshape(
        len(gram), -1
    )
    field_view(into, new, "MixFactors.solution")[:] = sums[:, terms].reshape(len(gram), -1)
