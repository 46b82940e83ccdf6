"""Fill the report's template."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import nan
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ..engine.batches import Caution
from ..engine.status import ModelStatus
from . import BASIS_OPTIONS, STAGE_MEANINGS, charts
from .curves import Curves

if TYPE_CHECKING:
    from ..files.replay import Replay

MOST_WEIGHTS = 1000
MOST_SPARKLINES = 50
PREDICTIONS_SHOWN = 150
BASELINES = {"mean": "the running mean", "previous": "the previous target"}


@dataclass(frozen=True, slots=True)
class Weight:
    """A row of the table. The range leaves out the first, wild estimates."""

    name: str | None  # None for the intercept
    value: float
    sparkline: Markup | None = None
    low: float = nan
    high: float = nan


def render(replay: Replay) -> str:
    curves = Curves.since_start(replay.history)
    busiest = next(iter(replay.status.models), None)
    diagnosed = replay.job.diagnose is not False
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = charts.number
    templates.filters["count"] = "{:,}".format
    return templates.get_template("page.html").render(
        replay=replay,
        summary=replay.summary,
        verdict=_verdict(replay.summary),
        baselines=BASELINES,
        cautions=[notice for notice in replay.notices if isinstance(notice, Caution)],
        basis_options=BASIS_OPTIONS,
        meanings=STAGE_MEANINGS,
        colours=charts.COLOURS,
        diagnosed=diagnosed,
        model=busiest,
        loss=charts.loss(curves, shaded=diagnosed),
        predictions=charts.predictions(replay.recent, PREDICTIONS_SHOWN),
        **({} if busiest is None else _about_model(curves, busiest)),
    )


def _verdict(summary: dict[str, Any]) -> str:
    """How the model compares with the better of the baselines."""
    rmse = summary["rmse"]
    known = {name: error for name, error in summary["baseline_rmse"].items() if error is not None}
    if rmse is None or not known:
        return "No prediction has been scored yet."
    name = min(known, key=known.__getitem__)
    best, baseline = known[name], f"{BASELINES[name]}, the better baseline"
    if abs(rmse - best) <= 0.01 * best:
        return f"The model does as well as {baseline}, and no better."
    if rmse < best:
        return f"The model beats {baseline}: its RMSE is {min(1 - rmse / best, 0.99):.0%} lower."
    return f"The model loses to {baseline}: RMSE {charts.number(rmse)} to {charts.number(best)}."


def _about_model(curves: Curves, model: ModelStatus) -> dict[str, Any]:
    def chart(*figures: str) -> Markup | None:
        lines = {
            name: curves.of_model(model.key, attrgetter(f"diagnostics.{name}")) for name in figures
        }
        return charts.over_time(curves.samples, lines)

    return {
        "step": chart("suggested_step", "step"),
        "parts": chart("noise", "variance", "bias_squared"),
        "weights": list(islice(_weights(curves, model), MOST_WEIGHTS + 1)),
    }


def _weights(curves: Curves, model: ModelStatus) -> Iterator[Weight]:
    samples = curves.samples

    def traced(name: str | None, value: float) -> Weight:
        values = curves.of_model(
            model.key, lambda seen: seen.intercept if name is None else seen.weights.get(name, nan)
        )
        known = values[np.isfinite(values)]
        if len(known) < 2:
            return Weight(name, value)
        settled = known[len(known) // 20 :]
        low, high = settled.min(), settled.max()
        return Weight(name, value, charts.sparkline(samples, values, low, high), low, high)

    yield traced(None, model.intercept)
    for place, (name, value) in enumerate(model.weights.items()):
        yield traced(name, value) if place < MOST_SPARKLINES else Weight(name, value)
