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
from ...kernels.rules.terms import FEATURES, TARGET, Entry
from ..fit import Fit

if TYPE_CHECKING:
    from ..base import LinearModel

Name = TypeVar("Name")


@np.errstate(over="ignore")
def effects(model: LinearModel) -> dict[Any, float]:
    """Of every feature, with the terms that the model made from it, largest first."""
    names = model.bank.names
    _, deviations = moments(model, np.array([model.bank.positions[n] for n in names], np.int64))
    variances = dict(zip(names, np.square(model.weights_of(names) * deviations), strict=True))
    for name, added in variance_of_terms(model, "y").items():
        variances[name] = variances.get(name, 0.0) + added
    return largest_first(variances)


def largest_first(variances: Mapping[Name, float]) -> dict[Name, float]:
    """Standard deviations, without those that are not known."""
    known = [(name, sqrt(max(size, 0.0))) for name, size in variances.items() if size == size]
    return dict(sorted(known, key=lambda item: -item[1]))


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


def variance_of_terms(model: Any, target: str) -> dict[Any, float]:
    """What the model's own terms add to the variance of each feature's part of the prediction.

    A product counts for each of its factors, and all of the target's lags count as one feature.
    """
    if not getattr(model, "terms", None):
        return {}
    slot = model.bank.terms_in(model.slot)
    entries, size = slot.table.entries, len(slot.table.units())
    products = slot.fit.gram[:size, :size] / slot.fit.gram[0, 0]  # column 0 is the constant
    covariance = products - np.outer(products[0], products[0])
    weights = slot.served.share * slot.served.weights[:size]
    columns, sources, lags = entries[:, [Entry.COLUMN, Entry.SOURCE, Entry.LAG]].T.astype(int)
    is_plain = (columns < slot.table.first_term) & (lags == 0)  # these are in `weights` already
    added: dict[Any, float] = {}
    for source in np.unique(sources[~is_plain]).tolist():
        own = np.isin(np.arange(size), columns[(sources == source) & ~is_plain]) * weights
        name = f"earlier {target}" if source == TARGET else model.bank.block[source - FEATURES]
        added[name] = float(own @ covariance @ own)
        for plain in columns[(sources == source) & is_plain]:
            _, (deviation,) = moments(model, np.array([source - FEATURES]))
            together = covariance[plain] @ own / sqrt(max(covariance[plain, plain], CONSTANT))
            added[name] += 2 * model.weights_of([name])[0] * deviation * together
    return added
