"""`stream_lms.replay`: a replay from Python, whose result shows itself in a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine.job import Job
from ..files.options import FileOptions, ReplayOptions
from ..files.playback.estimators import options_of
from ..files.playback.replay import Replay, Watcher, play
from ..files.settings import build, refuse_unknown
from ..files.sources import DataFrame, Progress
from ..files.streams import Source
from .curves import Curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

QUIET_SECONDS, REFRESH_SECONDS = 2.0, 0.25


@dataclass(frozen=True, repr=False)
class Run(Replay):
    """What `replay` gives. Its tables are of the replayed frame's kind, or else pandas'."""

    library: Any = None

    def _frame(self, columns: dict[str, Any]) -> Any:
        import narwhals

        library: Any = self.library or ("pandas" if find_spec("pandas") else "pyarrow")
        return narwhals.from_dict(columns, backend=library).to_native()

    def history_frame(self) -> Any:
        """A row for each point of `history`. With keys, the weights are the busiest key's."""
        curves, model = (
            Curves.since_start(self.history, self.start),
            next(iter(self.status.models), None),
        )
        columns: dict[str, Any] = {
            "learned": curves.samples.astype(np.int64),
            "rmse": curves.rmse(),
            "mean_baseline_rmse": curves.rmse("mean"),
            "previous_baseline_rmse": curves.rmse("previous"),
            "stage": [status.stage for status in curves.history],
            "drifts": [status.drifts for status in curves.history],
        }
        if deviance := self.status.deviance:
            losses = curves.losses()
            columns |= {deviance: losses["model"], f"baseline_{deviance}": losses["mean"]}
        if model is not None:
            columns["step"] = curves.of_model(model.key, lambda seen: seen.diagnostics.step)
            columns["intercept"] = curves.weight(model.key, None)
            columns |= {f"weight[{name}]": curves.weight(model.key, name) for name in model.weights}
        return self._frame({name: values[1:] for name, values in columns.items()})

    def predictions_frame(self) -> Any:
        """A row for each event that was not rejected. `offset` is its place in the input."""
        names = ("offset", "key", "id", "target", "prediction", "lower", "upper")
        columns = {name: getattr(self.served, name) for name in names}
        return self._frame({name: values for name, values in columns.items() if values is not None})

    def plot(self) -> Figure:
        """A matplotlib figure of the loss, the stage and the weights that matter most."""
        from .plots import history_figure

        return history_figure(self)

    def _repr_html_(self) -> str:
        """The report, in a frame so that its style and the notebook's stay apart."""
        from .page import render

        return (
            f'<iframe title="stream-lms report" sandbox srcdoc="{escape(render(self))}" '
            'style="width: 100%; height: 760px; border: 0; resize: vertical"></iframe>'
        )


def replay(
    path: Source | DataFrame,
    target: str,
    model: Any = None,
    *,
    progress: bool | None = None,
    **options: Any,
) -> Run:
    """Learn `target` from a file, a recording or a data frame, as `stream-lms replay` does.

    `options` are the command's, with underscores: `model="rls", forgetting=0.99, ignore=["id"]`.
    `model` may also be an estimator: the run goes on from a copy of it. A long run shows its
    `progress` in a notebook or a terminal.
    """
    values, start = {"target": target, "model": model, **options}, None
    refuse_unknown(values, (Job, FileOptions, ReplayOptions), "an option of replay")
    if model is not None and not isinstance(model, str):
        values, start = options_of(model, values)
    job, reading = build(Job, values), build(FileOptions, values)
    if progress is None:
        progress = "ipykernel" in sys.modules or sys.stderr.isatty()
    with _progress_line() as show:
        watcher = Watcher(show if progress else None)
        played = play(path, job, reading, build(ReplayOptions, values), watcher, start=start)
    library = type(path).__module__.partition(".")[0]
    return Run(**vars(played), library=library if library in ("polars", "pyarrow") else None)


@contextmanager
def _progress_line() -> Iterator[Progress]:
    """One line that rewrites itself, which a notebook shows without widgets."""
    due, line = time.monotonic() + QUIET_SECONDS, ""

    def show(rows: int, fraction: float | None) -> None:
        nonlocal due, line
        if time.monotonic() >= due:
            due = time.monotonic() + REFRESH_SECONDS
            line = f"Replaying: {rows:,} rows" + (f" ({fraction:.0%})" if fraction else "")
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
