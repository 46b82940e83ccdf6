"""How much each feature moves the prediction: its weight times its standard deviation."""

from __future__ import annotations

from collections.abc import Mapping
from math import pi, sqrt
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.core import Rule
from ...kernels.inputs.moments import CONSTANT, Moments
from ...kernels.inputs.sparse import FIRST_PLACE, Rest
from ...kernels.monitoring.residuals import Residuals
from ..fit import Fit

if TYPE_CHECKING:
    from ..base import LinearModel

Name = TypeVar("Name")


def effects(model: LinearModel) -> dict[Any, float]:
    """Of every feature and every term that the model chose itself, largest first."""
    names = model.bank.names
    _, deviations = moments(model, np.array([model.bank.positions[n] for n in names], np.int64))
    sizes = np.abs(model.weights_of(names)) * deviations
    return largest_first(dict(zip(names, sizes.tolist(), strict=True)) | term_effects(model, "y"))


def largest_first(sizes: Mapping[Name, float]) -> dict[Name, float]:
    """Without those that are not known."""
    return dict(sorted((item for item in sizes.items() if item[1] >= 0), key=lambda item: -item[1]))


def moments(model: LinearModel, positions: Ints) -> tuple[Floats, Floats]:
    """The means and standard deviations of the features at these positions of the bank."""
    bank, core, is_dense = model.bank, model._core, positions < FIRST_PLACE
    means, variances = np.zeros((2, len(positions)))
    columns = positions[is_dense] + 1
    means[is_dense] = (bank.field("Means.mean")[model.slot] + core.origin)[columns]
    variances[is_dense] = _block_variances(model)[columns]
    if not is_dense.all():  # the rest keeps the moments of the values that were not 0
        rest, places = bank.section(Rest, model.slot), positions[~is_dense] - FIRST_PLACE
        share, mean = np.minimum(rest.count[places] / max(core.age, 1.0), 1.0), rest.mean[places]
        means[~is_dense] = share * mean
        variances[~is_dense] = share * (rest.variance[places] + (1.0 - share) * mean**2)
    return means, np.sqrt(np.where(variances < CONSTANT, 0.0, variances))


def _block_variances(model: LinearModel) -> Floats:
    """From whatever the rule keeps. Unscaled LMS without diagnostics keeps nothing."""
    bank, settings = model.bank, model.bank.settings
    variances: Floats = np.full(len(bank.block) + 1, np.nan)
    if settings["scale"] if "scale" in settings else settings["guarded"]:
        variances = bank.section(Moments, model.slot).variance
    elif settings["rule"] == Rule.RLS:
        fit = Fit(bank, model.slot)  # XᵀX + λI = UᵀDU, and the intercept's row holds the means
        variances = (fit.diagonal[1:] @ fit.upper[1:] ** 2 - fit.ridge) / (
            fit.factors.total_weight or 1.0
        )
        if not settings["fit_intercept"]:
            variances -= bank.field("Means.mean")[model.slot, : len(variances)] ** 2
    elif settings["diagnose"]:  # a mean absolute deviation, which is √(2/π) of a Gaussian's σ
        variances = (sqrt(pi / 2) * bank.section(Residuals, model.slot).spread) ** 2
    return variances


def term_effects(model: Any, target: str) -> dict[str, float]:
    """The terms' variances are in the sums of products that their weights are solved from."""
    if not getattr(model, "terms", None):
        return {}
    slot = model.bank.terms_in(model.slot)
    names, first, gram = slot.names(model.bank.block, target), slot.table.first_term, slot.fit.gram
    columns = np.arange(first, first + len(names))
    variances = gram[columns, columns] / gram[0, 0] - (gram[columns, 0] / gram[0, 0]) ** 2
    sizes = np.abs(slot.served.share * slot.served.weights[columns]) * np.sqrt(variances.clip(0))
    return dict(zip(names, sizes.tolist(), strict=True))
