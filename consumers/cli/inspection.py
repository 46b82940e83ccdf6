"""`stream-lms inspect`: what a saved model holds."""

from dataclasses import asdict
from typing import Any

import msgspec

from stream_lms.basis import Pipeline
from stream_lms.engine.loaded.raw import RawRegressor
from stream_lms.engine.loaded.saved import describe_columns, load
from stream_lms.estimators.insight.diagnosis import diagnose
from stream_lms.estimators.keyed import KeyedRegressor
from stream_lms.estimators.rls import RLSRegressor

MOST_KEYS = 1000


def describe(path: str) -> dict[str, Any]:
    """Plain data, with None for a figure that is not known."""
    model = load(path)
    if isinstance(model, Pipeline):
        model = model[-1]
    keyed = isinstance(model, KeyedRegressor)
    estimator = model.model if keyed else getattr(model, "estimator", model)
    description: dict[str, Any] = {
        "model": type(estimator).__name__,
        "parameters": estimator._get_params(),
        "columns": describe_columns(path),
        "effects": {str(name): effect for name, effect in model.effects.items()},
    }
    # A run's model gets its advice as options, and one saved from Python as code.
    fields = model._shards[0].featurizer.layout.plain if isinstance(model, RawRegressor) else None
    if keyed:
        learned = {key: model[key].learned for key in model.keys}
        busiest = sorted(learned, key=learned.__getitem__, reverse=True)[:MOST_KEYS]
        description |= {
            "learned": sum(learned.values()),
            "key": model.key,
            "keys": len(learned),
            "worst_keys": model.worst_keys,
            "models": {key: _one_model(model[key], model[key].weights, fields) for key in busiest},
        }
    else:
        description |= _one_model(estimator, model.weights, fields)
        if isinstance(estimator, RLSRegressor):
            description["coefficient_table"] = estimator.summary()
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(description, enc_hook=str))
    return plain


def _one_model(estimator: Any, weights: dict[Any, float], fields: Any) -> dict[str, Any]:
    diagnostics = diagnose(estimator.bank, estimator.slot, fields)
    description = {
        "learned": estimator.learned,
        "stage": diagnostics.stage,
        "weights": {str(name): weight for name, weight in weights.items()},
        "intercept": estimator.intercept,
        "terms": dict(getattr(estimator, "terms", {})),
        "diagnostics": asdict(diagnostics),
    }
    if isinstance(estimator, RLSRegressor):
        statistics = asdict(estimator.statistics)
        description["statistics"] = {
            name: {str(k): v for k, v in value.items()} if isinstance(value, dict) else value
            for name, value in statistics.items()
        }
    return description
