"""A run's history as a matplotlib figure."""

from __future__ import annotations

import io
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from ..files.replay import Replay
from . import STAGE_MEANINGS
from .curves import Curves
from .page import ranked_weights

WEIGHTS_SHOWN = 6


class ShownFigure(Figure):
    """It shows in a notebook whether or not pyplot was imported, and only once."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def history_figure(replay: Replay) -> Figure:
    curves, model = Curves([replay.start, *replay.history]), next(iter(replay.status.models), None)
    rows, figure = curves.samples, ShownFigure(figsize=(9, 7), layout="constrained")
    loss, stage, weights = figure.subplots(3, sharex=True, height_ratios=(3, 1, 3))
    lines = {"model": None, "running mean": "mean", "previous target": "previous"}
    for label, baseline in lines.items():
        loss.plot(rows, curves.rmse(baseline), label=label, linewidth=1 if baseline else 2)
    loss.set(ylabel="recent RMSE", yscale="log" if (curves.rmse() > 0).any() else "linear")
    loss.legend(loc="upper left", bbox_to_anchor=(1, 1))

    levels = [list(STAGE_MEANINGS).index(status.stage) for status in curves.history]
    stage.step(rows, levels, where="pre")
    stage.vlines(curves.drifts(), 0, 2, "tab:red", "dotted", label="drift")
    stage.set(ylabel="stage", yticks=range(3), yticklabels=STAGE_MEANINGS)
    stage.legend(loc="upper left", bbox_to_anchor=(1, 1))

    weights.set(xlabel="rows learned", ylabel="weight")
    if model is not None and model.weights:
        names = list(islice(ranked_weights(replay, model), WEIGHTS_SHOWN))
        paths = np.array([curves.weight(model.key, name) for name in names]).T
        legend = weights.legend(
            weights.plot(rows, paths), names, loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        settled = paths[len(paths) // 20 :]  # the first estimates are wild
        low, high = np.nanmin(settled), np.nanmax(settled)
        weights.set_ylim(low - (room := 0.1 * (high - low) or 1), high + room)
    return figure
