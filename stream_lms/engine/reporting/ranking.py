"""What matters most to a run's predictions, field by field, and which of its keys do worst."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from math import sqrt

import numpy as np

from ...arrays import Floats
from ...basis.columns import Bumps, Powers
from ...estimators.insight.effects import largest_first, moments, variance_of_terms
from ...estimators.insight.worst_keys import scores_of, worst_keys
from ...estimators.keys import SHARED
from ..predictor import Predictor
from ..schema.categories import Category
from ..schema.column import Column
from ..schema.numbers import Number
from .status import ModelStatus, Status

EXACT_VALUES = 1024  # of a large category; a sample of as many stands for the others
_EVEN = sqrt(3) * np.linspace(-1, 1, 65)[1::2]  # evenly spread values of mean 0 and variance 1


def ranked(status: Status, predictor: Predictor) -> Status:
    """The status, with its models' effects and its worst keys."""
    keys, shown = predictor.models.keys, predictor.featurizer.shown()
    known = {model.key: model for model in status.models}

    def described(key: str | None) -> ModelStatus:
        slot = SHARED if key is None else keys.slots[key]
        return replace(
            known.get(key)
            or predictor.models.status_of(slot, shown, predictor.featurizer.layout.plain),
            effects=field_effects(predictor, slot),
            score=None if key is None else scores_of(keys, np.array([slot]))[0],
        )

    has_shared = predictor.job.key and predictor.models.learned[SHARED]
    return replace(
        status,
        models=tuple(map(described, known)),
        worst=tuple(described(score.key) for score in worst_keys([keys])),
        shared=described(None) if has_shared else None,
    )


@np.errstate(over="ignore", invalid="ignore")
def field_effects(predictor: Predictor, slot: int) -> dict[str, float]:
    """The standard deviation of what each field adds to a prediction."""
    model, layout = predictor.models.estimator.at(slot), predictor.featurizer.layout

    samples = [_sample(column) for column in layout.columns]
    names = [*layout.names, *(name for sample in samples for name in sample)]
    places = {name: at for at, name in enumerate(names)}
    weights = np.array(model.weights_of(names))
    means, deviations = moments(model, np.array([model.bank.positions[n] for n in names], np.int64))
    apart = (weights * deviations) ** 2
    variances: defaultdict[str, float] = defaultdict(float)
    fields: dict[Hashable, str] = {}
    for column, sample in zip(layout.columns, samples, strict=True):
        features = column.features()
        fields |= dict.fromkeys([*features, column.absent], column.field)
        if len(features) > 1:
            own = [places[name] for name in features]
            described = weights[own], means[own], deviations[own]
            variances[column.field] += _variance(column, slot, *described)
        else:
            sample = dict.fromkeys(features, 1) | sample
        for name, count in sample.items():
            variances[column.field] += count * apart[places[name]]
    for name in layout.names:
        if name not in fields:  # a lag of the target
            variances[str(name)] += apart[places[name]]
    for name, added in variance_of_terms(model, predictor.job.target).items():
        variances[fields.get(name, str(name))] += added
    return largest_first(variances)


def _sample(column: Column) -> dict[Hashable, int]:
    """The features beside the dense ones, and how many each stands for. Common ones come first."""
    values = column.values if isinstance(column, Category) else []
    stride = 1 + len(values) // EXACT_VALUES
    sample: dict[Hashable, int] = {} if column.absent is None else {column.absent: 1}
    sample |= dict.fromkeys(values[:EXACT_VALUES], 1)
    return sample | dict.fromkeys(values[EXACT_VALUES::stride], stride)


def _variance(
    column: Column, slot: int, weights: Floats, means: Floats, deviations: Floats
) -> float:
    """The features of a category exclude each other, and those of a curve move together."""
    if isinstance(column, Category):
        shares = means.clip(0, 1)
        together = shares @ weights**2 - (shares @ weights) ** 2
        return float(max(together, 0.0))
    if isinstance(column, Number) and any(isinstance(b, Powers | Bumps) for b in column.bases):
        if column.value is None:
            centres = next(b for b in column.bases if isinstance(b, Bumps)).centres(slot)
            values = np.linspace(centres[0], centres[-1], len(_EVEN))
        else:
            values = means[0] + deviations[0] * _EVEN
        parts = [basis.expand(values, np.full(len(values), slot), False) for basis in column.bases]
        features = np.column_stack([values] * (column.value is not None) + parts)
        return float(np.var(np.nan_to_num(features) @ weights))
    return float(np.sum((weights * deviations) ** 2))
