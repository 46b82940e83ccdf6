"""What the charts draw, worked out from the statuses that a replay kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import nan

import numpy as np

from ..arrays import Floats
from ..engine.reporting.status import ModelStatus, Status

# A window of fewer samples draws the noise instead of the trend.
SHORTEST_WINDOW = 25
WINDOWS_IN_A_RUN = 150


@dataclass(frozen=True, slots=True)
class Curves:
    """Every array has an entry for each status, of which the first is from before any row."""

    history: Sequence[Status]

    @classmethod
    def since_start(cls, history: Sequence[Status], start: Status | None = None) -> Curves:
        """A run that goes on from a saved model gives that model's status as its `start`."""
        return cls([start or Status(), *history])

    def of(self, read: Callable[[Status], float]) -> Floats:
        return np.array([read(status) for status in self.history], dtype=np.float64)

    def of_model(self, key: str | None, read: Callable[[ModelStatus], float]) -> Floats:
        """NaN while the key was not among the busiest."""
        return self.of(lambda status: next((read(m) for m in status.models if m.key == key), nan))

    def weight(self, key: str | None, name: str | None) -> Floats:
        """A feature's, or for None the intercept."""
        return self.of_model(
            key, lambda m: m.intercept if name is None else m.weights.get(name, nan)
        )

    @property
    def samples(self) -> Floats:
        return self.of(lambda status: status.learned)

    def rmse(self, baseline: str | None = None) -> Floats:
        """Over a trailing window, for the model or for a baseline."""
        ordinary = self.of(
            lambda s: s.baseline_squared_error.get(baseline, 0) if baseline else s.squared_error
        )
        far = self.of(lambda status: status.far_sums.get(baseline or "squared", 0))
        # Apart, so that one far row does not swamp the windows after it.
        return np.sqrt(self._recent(ordinary) + self._recent(far))

    def losses(self) -> dict[str, Floats]:
        """The baselines' and then the model's, by the measure that fits the model's loss."""
        if self.history[-1].deviance is None:
            return {name: self.rmse(name) for name in ("mean", "previous")} | {"model": self.rmse()}
        sums = {n: [s.deviance_sums.get(n, 0.0) for s in self.history] for n in ("mean", "model")}
        return {name: self._recent(np.array(values)) for name, values in sums.items()}

    def _recent(self, sums: Floats) -> Floats:
        """The mean over a trailing window of what these running sums add up."""
        scored = self.of(lambda status: status.scored)
        window = max(SHORTEST_WINDOW, scored.max(initial=0) / WINDOWS_IN_A_RUN)
        start = np.maximum(np.searchsorted(scored, scored - window, side="right") - 1, 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            return (sums - sums[start]) / (scored - scored[start])

    def stages(self) -> list[tuple[str, int, int]]:
        """Each stretch in one stage, with the samples at which it began and ended."""
        stretches = []
        for stage, group in groupby(pairwise(self.history), key=lambda pair: pair[1].stage):
            pairs = list(group)
            stretches.append((stage, pairs[0][0].learned, pairs[-1][1].learned))
        return stretches

    def drifts(self) -> list[int]:
        """The samples by which a drift had been noticed."""
        return [now.learned for before, now in pairwise(self.history) if now.drifts > before.drifts]
