"""A run's history as a matplotlib figure."""

from __future__ import annotations

import io
from itertools import islice

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from ..files.playback.replay import Replay
from . import STAGE_MEANINGS
from .charts import Axis
from .curves import Curves
from .page import ranked_weights
from .words import BASELINES, MEASURES

WEIGHTS_SHOWN = 6


class ShownFigure(Figure):
    """It shows in a notebook whether or not pyplot was imported, and only once."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def history_figure(replay: Replay) -> Figure:
    curves, model = (
        Curves.since_start(replay.history, replay.start),
        next(iter(replay.status.models), None),
    )
    rows, figure = curves.samples, ShownFigure(figsize=(9, 7), layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(6, 5)).flat
    loss, stage = above.subplots(2, sharex=True, height_ratios=(3, 1))
    lines = curves.losses()
    for name in reversed(lines):
        label = BASELINES.get(name, "the model").removeprefix("the ")
        loss.plot(rows, lines[name], label=label, linewidth=1 if name in BASELINES else 2)
    loss.set_ylabel(f"recent {MEASURES[replay.status.deviance]}")
    loss.set_yscale("log" if (lines["model"] > 0).any() else "linear")
    loss.yaxis.set_major_formatter("{x:g}")
    loss.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    loss.legend(loc="upper left", bbox_to_anchor=(1, 1))

    levels = [list(STAGE_MEANINGS).index(status.stage) for status in curves.history]
    stage.step(rows, levels, where="pre")
    stage.vlines(curves.drifts(), 0, 2, "tab:red", "dotted", label="drift")
    stage.set(ylabel="stage", yticks=range(3), yticklabels=STAGE_MEANINGS)
    stage.legend(loc="upper left", bbox_to_anchor=(1, 1))

    stage.set_xlabel("rows learned")

    if model is not None:  # each weight has its own units, and so its own axes
        for at, name in enumerate(islice(ranked_weights(replay, model), WEIGHTS_SHOWN)):
            path = curves.weight(model.key, name)
            axes = below.add_subplot(2, WEIGHTS_SHOWN // 2, at + 1)
            axes.plot(rows, path)
            axes.set_title(f"weight of {name}", fontsize="medium", parse_math=False)
            known = path[np.isfinite(path)]
            span = Axis.around(known[len(known) // 20 :])  # the first estimates are wild
            axes.set_ylim(span.low, span.high)
    return figure
