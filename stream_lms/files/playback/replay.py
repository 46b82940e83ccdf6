"""Running a file or a recording through the consumer's own engine."""

from collections import deque
from collections.abc import Callable, Sequence, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ... import snapshots
from ...arrays import Floats, Ints
from ...engine.batches import Messages, Outcome, Predictions, Reject, Rows
from ...engine.engine import Engine
from ...engine.job import Job
from ...engine.reporting.status import Status
from ...engine.reporting.summary import summarise
from ...errors import UserError
from ...estimators.base import LinearModel
from ...snapshots import Snapshot
from ..options import FileOptions, ReplayOptions
from ..pacing import Batch, is_recorded, paced
from ..sources import FRAME, DataFrame, Progress, read_batches
from ..streams import Source, shown
from .history import History
from .outputs import check_outputs, when_whole, write_predictions

RECENT_PREDICTIONS = 300
RECENT_OF_KEYS = 100_000  # so that the report finds some of each key
KEPT_REJECTS = 100


@dataclass(frozen=True)
class Replay:
    """What a replay gave. Errors are prequential: each row was predicted before it was learned."""

    source: str
    job: Job = field(repr=False)
    status: Status = field(repr=False)
    history: Sequence[Status] = field(repr=False)  # at evenly spaced rows, and at the end
    served: Predictions = field(repr=False)  # with intervals, keys and offsets
    notices: Sequence[str] = field(repr=False)
    rejects: Sequence[Reject] = field(repr=False)  # the first hundred
    engine: Engine = field(repr=False)
    start: Status = field(repr=False)  # before the first row
    options: tuple[FileOptions, ReplayOptions] = field(repr=False)

    def __repr__(self) -> str:
        figures = f"learned={self.learned}, rejected={self.rejected}, rmse={self.rmse:.6g}"
        return f"Replay({self.source!r}, {figures}, stage={self.stage!r})"

    @cached_property
    def model(self) -> Any:
        """The final model, as `load` would give it."""
        return self.engine.model

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return summarise([self.status])

    @property
    def learned(self) -> int:
        return self.status.learned

    @property
    def rejected(self) -> int:
        return int(self.summary["rejected"])

    @property
    def rmse(self) -> float:
        return float(np.float64(self.summary["rmse"]))

    @property
    def mae(self) -> float:
        return float(np.float64(self.summary["mae"]))

    @property
    def stage(self) -> str | None:
        return self.status.stage

    @property
    def predictions(self) -> Floats:
        """One for each event that was not rejected, in order."""
        return self.served.prediction

    @property
    def recent(self) -> Predictions:
        return rows_of(self.served, slice(-RECENT_PREDICTIONS, None))

    @property
    def loss_curve(self) -> list[tuple[int, float]]:
        """Rows learned, and the mean squared error since the point before."""
        curve = []
        for then, now in zip([Status(), *self.history], self.history, strict=False):
            far = now.far_sums.get("squared", 0) - then.far_sums.get("squared", 0)
            if rows := now.scored - then.scored:
                curve.append((now.learned, (now.squared_error - then.squared_error + far) / rows))
        return curve

    @property
    def stage_history(self) -> list[tuple[int, str | None]]:
        """Each stage in turn, after the rows learned when the history first shows it."""
        runs = groupby(self.history, key=lambda status: status.stage)
        return [(next(statuses).learned, stage) for stage, statuses in runs]


@dataclass(frozen=True, slots=True)
class Watcher:
    """Told how a replay is going. `fed` also hears whether the batch came from a recording."""

    read: Progress | None = None
    fed: Callable[[Engine, Outcome, bool], None] = lambda *_: None
    waiting: Callable[[], None] = lambda: None


def play(
    path: Source | DataFrame,
    job: Job,
    reading: FileOptions,
    options: ReplayOptions,
    watcher: Watcher,
    *,
    start: Snapshot | LinearModel | None = None,
    keep_history: bool = True,
    keep_predictions: bool = True,
    add_schemas: Callable[[Messages], Messages] = lambda messages: messages,
) -> Replay:
    """Without `keep_predictions`, only the latest are kept and memory does not grow with rows."""
    outputs = {"--predictions": options.predictions, "--save": options.save}
    file = None if isinstance(path, DataFrame) else path
    check_outputs(outputs, {"the input": file})
    check_outputs({"--predictions": options.predictions}, {"--start-from": options.start_from})
    engine = Engine(job, snapshots.read(options.start_from) if options.start_from else start)
    history, first = History(engine.brief_status), engine.brief_status()
    served: deque[Predictions] = deque()
    held, rows = 0, 0
    wanted = RECENT_OF_KEYS if engine.job.key and keep_history else RECENT_PREDICTIONS
    notices: list[str] = []
    rejects: list[Reject] = []
    name = FRAME if file is None else Path(shown(file)).name
    with ExitStack() as files:
        output = options.predictions and files.enter_context(when_whole(options.predictions))
        batches = files.enter_context(
            closing(read_batches(path, reading, watcher.read, job=engine.job))
        )
        for batch in paced(batches, options.rate, options.speed, watcher.waiting):
            if not served and isinstance(batch, Rows):
                engine.check_fields(batch.table.column_names)
            if isinstance(batch, Messages):
                batch = add_schemas(batch)
            recorded = is_recorded(batch)
            for piece in history.pieces(batch) if keep_history else [batch]:
                outcome = _feed(engine, piece)
                watcher.fed(engine, outcome, recorded)
                notices += outcome.notices
                rejects += outcome.rejects[: KEPT_REJECTS - len(rejects)]
                served.append(outcome.predictions)
                held, rows = held + len(served[-1]), rows + len(piece.offset)
                while not keep_predictions and held - len(served[0]) >= wanted:
                    held -= len(served.popleft())
                if len(served) > 1 and not len(served[-1]):
                    served.pop()
                if file is None and watcher.read:
                    watcher.read(rows, rows / len(path) if isinstance(path, Sized) else None)
                if output:
                    write_predictions(output, outcome.predictions, recorded)
        engine.finish()
        if not any(map(len, served)):
            why = f": the first was rejected because {rejects[0].detail}" if rejects else ""
            raise UserError(
                f"{name} has no {'usable' if rejects else 'data'} rows{why.rstrip('.')}."
            )
        if options.save:
            snapshots.write(options.save, engine.export())
    points = history.points(engine.status())
    joined = Predictions.joined(list(served))
    return Replay(
        name,
        engine.job,
        points[-1],
        points,
        joined,
        notices,
        rejects,
        engine,
        first,
        (reading, options),
    )


def _feed(engine: Engine, batch: Batch) -> Outcome:
    return engine.feed_rows(batch) if isinstance(batch, Rows) else engine.feed(batch)


def rows_of(predictions: Predictions, rows: Ints | slice) -> Predictions:
    columns = (getattr(predictions, name) for name in Predictions.__slots__)
    chosen: list[Any] = [None if c is None else c[rows] for c in columns]
    return Predictions(*chosen)
