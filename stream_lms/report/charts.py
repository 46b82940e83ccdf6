"""Charts that stretch to any width: marks as SVG paths in a unit box, and labels as page text.

The page's style gives them their colours, so they follow dark mode and print.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

from ..arrays import Floats
from ..engine.batches import Predictions
from ..estimators.insight.display import number
from ..kernels.core import TINY
from .curves import Curves

__all__ = ["Chart", "loss", "number", "over_time", "predictions", "sparkline"]

BOX = 1000  # the side of a chart, in its SVG's units
FEWEST_POINTS = 20  # of a line that needs no dots


@dataclass(frozen=True, slots=True)
class Axis:
    low: float
    high: float
    logarithmic: bool = False
    whole: bool = False

    @classmethod
    def around(cls, values: Floats) -> Axis:
        """With a margin, and with some extent even if the values are all one."""
        low, high = float(values.min()), float(values.max())
        room = max(0.06 * (high - low), 1e-13 * abs(high)) if high > low else 0.1 * abs(high) or 1
        return cls(low - max(room, TINY), high + max(room, TINY))

    @np.errstate(divide="ignore", invalid="ignore")
    def share(self, values: Floats | Sequence[float]) -> Floats:
        """How far along the axis each value lies. A far one is held just outside it."""
        scaled = np.array([self.low, self.high, *values], np.float64)
        scaled = np.log(scaled) if self.logarithmic else scaled
        shares: Floats = ((scaled[2:] - scaled[0]) / (scaled[1] - scaled[0])).clip(-1, 2)
        return shares

    def ticks(self) -> list[tuple[float, str]]:
        """Each one's percentage along the axis, and a label that no other has."""
        if self.logarithmic:
            subs = (1, 2, 5) if self.high < 100 * self.low else (1,)
            values = LogLocator(subs=subs, numticks=6).tick_values(self.low, self.high)
        else:
            locator = MaxNLocator(4 if self.whole else 5, steps=[1, 2, 5, 10], integer=self.whole)
            values = locator.tick_values(self.low, self.high)
        inside = [float(value) for value in values if self.low <= value <= self.high]
        return list(zip((100 * self.share(inside)).round(2).tolist(), _labels(inside), strict=True))


def _labels(values: list[float]) -> list[str]:
    """With the fewest digits that say each value to a hundredth of the gap between them."""
    slack = 0.01 * min(np.diff(values), default=abs(sum(values)))
    for digits in range(1, 18):
        rounded = [float(f"{value:.{digits}g}") + 0.0 for value in values]
        if np.allclose(rounded, values, rtol=1e-15, atol=slack):
            break
    plain = [f"{value:,.15g}" for value in rounded]
    short = [f"{value:.{digits}g}" for value in rounded]
    return plain if max(map(len, plain), default=0) <= max(10, digits + 6) else short


@dataclass(frozen=True, slots=True)
class Chart:
    x: Axis
    y: Axis
    marks: list[tuple[str, str]] = field(default_factory=list)  # CSS classes, and a path

    def _points(self, x: Floats, y: Floats) -> list[str | None]:
        pairs = zip((BOX * self.x.share(x)).tolist(), BOX * (1 - self.y.share(y)), strict=True)
        return [f"{across:.1f} {down:.1f}" if down == down else None for across, down in pairs]

    def line(self, name: str, x: Floats, y: Floats) -> None:
        points = self._points(x, y)
        steps = zip([None, *points], points, strict=False)
        path = "".join(("L" if last else "M") + point for last, point in steps if point)
        self.marks.append((f"line {name}", path))
        if np.isfinite(y).sum() < FEWEST_POINTS:
            self.dots(name, x, y)

    def dots(self, name: str, x: Floats, y: Floats) -> None:
        if path := "".join(f"M{point}h.01" for point in self._points(x, y) if point):
            self.marks.append((f"dot {name}", path))

    def band(self, name: str, x: Floats, lower: Floats, upper: Floats) -> None:
        """Each row's stretch is a bar, and there is none where the bounds are not finite."""
        bounded, half = np.isfinite(lower) & np.isfinite(upper), 0.5
        corners = [(x - half, lower), (x - half, upper), (x + half, upper), (x + half, lower)]
        bars = zip(*(self._points(a[bounded], b[bounded]) for a, b in corners), strict=True)
        self.marks.append((f"area {name}", "".join("M{}L{}L{}L{}Z".format(*bar) for bar in bars)))

    def column(self, name: str, start: float, end: float) -> None:
        left, right = BOX * self.x.share([start, end])
        self.marks.append((name, f"M{left:.1f} 0V{BOX}H{right:.1f}V0Z"))


def loss(curves: Curves, shaded: bool) -> Chart | None:
    if (drawn := over_time(curves.samples, curves.losses())) is None:
        return None
    chart = Chart(drawn.x, drawn.y)
    for stage, start, end in curves.stages() if shaded else ():
        chart.column(f"area stage-{stage}", start, end)
    for drift in curves.drifts():
        chart.column("line drift", drift, drift)
    chart.marks.extend(drawn.marks)
    return chart


def over_time(samples: Floats, lines: Mapping[str, Floats]) -> Chart | None:
    """On a logarithmic scale if the values span over a decade. None if there is nothing to draw."""
    values = np.array(list(lines.values()))
    known = np.isfinite(values)
    if known.any(axis=0).sum() < 2:
        return None
    values = values[known]
    positive = values[values > 0]
    if 2 * positive.size > values.size and positive.max() > 10 * positive.min():
        low = max(positive.min(), 1e-3 * np.quantile(positive, 0.1))
        y = Axis(low / 1.3, positive.max() * 1.3, logarithmic=True)
    else:
        y = Axis(0, 1.08 * values.max() or 1)
    chart = Chart(_rows(samples), y)
    for name, line in lines.items():
        chart.line(name, samples, line)
    return chart


def predictions(recent: Predictions, errors: bool = False) -> Chart | None:
    """With `errors`, the same less the prediction: there a narrow interval is legible."""
    columns = np.array([recent.prediction, recent.target, recent.lower, recent.upper])
    prediction, target, lower, upper = columns - columns[0] * errors
    if not len(prediction):
        return None
    # Early intervals can be enormous: they may run off the chart, but a typical one sets its scale.
    widths = (upper - lower)[np.isfinite(upper - lower)]
    typical = widths <= 1.5 * np.median(widths) if len(widths) else []
    ends = [end[np.isfinite(upper - lower)][typical] for end in (lower, upper)]
    shown = np.concatenate([prediction, target[np.isfinite(target)], *ends])
    events = np.arange(1.0, len(prediction) + 1)
    chart = Chart(Axis(0.5, len(events) + 0.5, whole=True), Axis.around(shown))
    chart.band("interval", events, lower, upper)
    chart.line("model", events, prediction)
    chart.dots("target", events, target)
    return chart


def sparkline(samples: Floats, values: Floats, low: float, high: float) -> Chart:
    chart = Chart(_rows(samples), Axis.around(np.array([low, high])))
    chart.line("model", samples, values)
    return chart


def _rows(samples: Floats) -> Axis:
    return Axis(samples[0], max(samples[-1], samples[0] + 1), whole=True)
