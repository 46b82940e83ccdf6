"""Fill the report's template."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import nan
from operator import attrgetter
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..engine.batches import Caution
from ..engine.reporting.status import ModelStatus
from ..estimators.insight.effects import effects
from ..estimators.keys import SHARED
from ..files.playback.replay import Replay, rows_of
from . import STAGE_MEANINGS, charts, words
from .curves import Curves

MOST_WEIGHTS = 1000
MOST_SPARKLINES = 50
MOST_EFFECTS = 10
WEIGHTS_OF_A_KEY = 5
PREDICTIONS_SHOWN, PREDICTIONS_OF_A_KEY = 150, 60


@dataclass(frozen=True, slots=True)
class Weight:
    """A row of the table. The range leaves out the first, wild estimates."""

    name: str | None  # None for the intercept
    value: float
    sparkline: charts.Chart | None = None
    low: float = nan
    high: float = nan


def render(replay: Replay) -> str:
    curves, status = Curves.since_start(replay.history, replay.start), replay.status
    busiest, summary = next(iter(status.models), None), replay.summary
    diagnosed = replay.job.diagnose is not False
    recent = rows_of(replay.served, slice(-PREDICTIONS_SHOWN, None))
    cautions = [notice for notice in replay.notices if isinstance(notice, Caution)]
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = charts.number
    templates.filters["count"] = "{:,}".format
    measure, error, baselines = words.MEASURES[status.deviance], *_errors(replay)
    whole = status.shared or busiest
    return templates.get_template("page.html").render(
        replay=replay,
        summary=summary,
        flags=list(words.flags(replay.job, *replay.options)),
        verdict=words.verdict(error, baselines, measure=measure),
        measure=measure,
        error=error,
        baselines={name: (words.BASELINES[name], value) for name, value in baselines.items()},
        leaks=[caution for caution in cautions if caution.startswith("Possible leak")],
        cautions=cautions,
        meanings=STAGE_MEANINGS,
        diagnosed=diagnosed,
        model=busiest,
        whole=whole,
        effects=list(islice(whole.effects.items(), MOST_EFFECTS)) if whole else [],
        worst=[_about_key(replay, model) for model in status.worst],
        busiest=[_about_key(replay, model) for model in status.models if model.key is not None],
        loss=charts.loss(curves, shaded=diagnosed),
        predictions=charts.predictions(recent),
        errors=charts.predictions(recent, errors=True),
        has_targets=np.isfinite(recent.target).any(),
        **({} if busiest is None else _about_model(replay, curves, busiest)),
    )


def _errors(replay: Replay) -> tuple[float | None, dict[str, float | None]]:
    """The model's and the baselines', by the measure that fits the model's loss."""
    summary, deviance = replay.summary, replay.status.deviance
    if deviance is None:
        return summary["rmse"], summary["baseline_rmse"]
    return summary[deviance], {"mean": summary[f"baseline_{deviance}"]}


def ranked_weights(replay: Replay, model: ModelStatus) -> dict[str, float]:
    """Largest effect first."""
    models = replay.engine.learner.models
    order = effects(models.estimator.at(models.keys.slots.get(model.key or "", SHARED)))
    ranked = {name: model.weights[name] for name in map(str, order) if name in model.weights}
    return ranked | model.weights


def _about_key(replay: Replay, model: ModelStatus) -> dict[str, Any]:
    score, served = model.score, replay.served
    assert score is not None
    baselines = {"mean": score.mean_baseline_rmse, "previous": score.previous_baseline_rmse}
    own = rows_of(served, np.flatnonzero(served.key == model.key)[-PREDICTIONS_OF_A_KEY:])
    return {
        "model": model,
        "score": score,
        "verdict": words.verdict(score.rmse, baselines, "Lately it"),
        "chart": charts.predictions(own),
        "weights": list(islice(ranked_weights(replay, model).items(), WEIGHTS_OF_A_KEY)),
    }


def _about_model(replay: Replay, curves: Curves, model: ModelStatus) -> dict[str, Any]:
    def chart(*figures: str) -> charts.Chart | None:
        lines = {
            name: curves.of_model(model.key, attrgetter(f"diagnostics.{name}")) for name in figures
        }
        return charts.over_time(curves.samples, lines)

    weights = _weights(curves, model, ranked_weights(replay, model))
    return {
        "step": chart("suggested_step", "step"),
        "parts": chart("noise", "variance", "bias_squared"),
        "weights": list(islice(weights, MOST_WEIGHTS + 1)),
    }


def _weights(curves: Curves, model: ModelStatus, ranked: dict[str, float]) -> Iterator[Weight]:
    samples = curves.samples

    def traced(name: str | None, value: float) -> Weight:
        values = curves.weight(model.key, name)
        known = values[np.isfinite(values)]
        if len(known) < 2:
            return Weight(name, value)
        settled = known[len(known) // 20 :]
        low, high = settled.min(), settled.max()
        return Weight(name, value, charts.sparkline(samples, values, low, high), low, high)

    yield traced(None, model.intercept)
    for place, (name, value) in enumerate(ranked.items()):
        yield traced(name, value) if place < MOST_SPARKLINES else Weight(name, value)
