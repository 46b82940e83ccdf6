"""Charts as inline SVG.

Only numbers and fixed words are drawn here. Names from the data belong in the template, which
escapes them and leaves their script and fonts to the browser.
"""

import io
from collections.abc import Mapping
from typing import Literal

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ..arrays import Floats
from ..engine.batches import Predictions
from .curves import Curves

# Lines from the Okabe–Ito palette, which survives colour blindness.
COLOURS = {
    "model": "#0b4f8a",
    "mean": "#8a93a0",
    "previous": "#cc79a7",
    "drift": "#d55e00",
    "step": "#0b4f8a",
    "suggested_step": "#e69f00",
    "bias_squared": "#d55e00",
    "variance": "#0072b2",
    "noise": "#8a93a0",
    "target": "#1c2430",
    "interval": "#c3dcf2",
    "I": "#d9e8fa",
    "II": "#fdeec2",
    "III": "#e2f3e4",
}
WIDE, HALF = (10.4, 3.0), (4.9, 2.5)
MOST_DRIFT_LINES = 30
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "stream-lms"}


def number(value: float | None, digits: int = 4) -> str:
    """A few significant digits, without an exponent for everyday sizes."""
    if value is None or np.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def loss(curves: Curves, shaded: bool) -> Markup | None:
    lines = {name: curves.rmse(name) for name in ("mean", "previous")} | {"model": curves.rmse()}
    axes = _lines(curves.samples, lines, WIDE)
    if axes is None:
        return None
    for stage, start, end in curves.stages() if shaded else ():
        axes.axvspan(start, end, color=COLOURS[stage], lw=0, zorder=0, gid=f"stage-{stage}-{start}")
    drifts = curves.drifts()
    top = axes.get_xaxis_transform()
    (marks,) = axes.plot(drifts, [1] * len(drifts), "v", color=COLOURS["drift"], transform=top)
    marks.set(clip_on=False, in_layout=False, gid="drifts")
    if len(drifts) <= MOST_DRIFT_LINES:
        axes.vlines(drifts, 0, 1, COLOURS["drift"], "dotted", transform=top, linewidth=1)
    return _svg(axes)


def over_time(samples: Floats, lines: Mapping[str, Floats]) -> Markup | None:
    axes = _lines(samples, lines, HALF)
    return None if axes is None else _svg(axes)


def predictions(recent: Predictions, most: int) -> Markup | None:
    columns = np.array([recent.prediction, recent.target, recent.lower, recent.upper])[:, -most:]
    prediction, target, interval = columns[0], columns[1], columns[2:]
    if not prediction.size:
        return None
    axes = _axes(WIDE, f"the last {prediction.size} events")
    events = np.arange(1, prediction.size + 1)
    axes.plot(events, prediction, color=COLOURS["model"], linewidth=1.2)
    axes.plot(events, target, ".", color=COLOURS["target"], markersize=4)
    # Early intervals can be enormous: they may run off the chart, but not set its scale.
    low, high = axes.get_ylim()
    room = 0.1 * (high - low)
    axes.set_ylim(low - room, high + room)
    bounds = np.clip(interval, low - room, high + room)
    axes.fill_between(events, *bounds, color=COLOURS["interval"], linewidth=0)
    return _svg(axes)


def sparkline(samples: Floats, values: Floats, low: float, high: float) -> Markup:
    axes = Figure(figsize=(4.4, 0.36)).add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.margins(x=0)
    axes.axhline(0, color="#d5dae1", linewidth=0.8)
    axes.plot(samples, values, color=COLOURS["model"], linewidth=1.1)
    room = 0.1 * max(high - low, 1e-6 * abs(high)) or 1
    axes.set_ylim(low - room, high + room)
    return _svg(axes)


def _lines(samples: Floats, lines: Mapping[str, Floats], size: tuple[float, float]) -> Axes | None:
    """On a logarithmic scale if the values span over a decade. None if there is nothing to draw."""
    values = np.concatenate(list(lines.values()))
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    axes = _axes(size, "samples learned")
    positive = values[values > 0]
    logarithmic = 2 * positive.size > values.size and positive.max() > 10 * positive.min()
    if logarithmic:
        _use_decades(axes, positive)
    for name, line in lines.items():
        dashes: Literal["--", "-"] = "--" if name == "suggested_step" else "-"
        marker = "." if np.isfinite(line).sum() < 20 else ""
        width = 1.7 if name == "model" else 1.2
        axes.plot(samples, line, dashes, marker=marker, color=COLOURS[name], linewidth=width)
    if not logarithmic:
        axes.set_ylim(0, 1.08 * values.max() or 1)
    axes.set_xlim(samples[0], max(samples[-1], samples[0] + 1))
    return axes


def _use_decades(axes: Axes, positive: Floats) -> None:
    high = positive.max()
    low = max(positive.min(), 1e-3 * np.quantile(positive, 0.1))
    axes.set_yscale("log", nonpositive="mask")
    axes.set_ylim(low / 1.3, high * 1.3)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))


def _axes(size: tuple[float, float], across: str) -> Axes:
    axes = Figure(figsize=size, layout="constrained").add_subplot()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#b6bdc7")
    axes.tick_params(colors="#566070", labelsize=9, length=0, pad=5)
    axes.grid(axis="y", color="#1c2430", alpha=0.1, linewidth=0.7)
    axes.margins(x=0.005)
    axes.set_xlabel(across, color="#566070", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(int(size[0]), integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return axes


def _svg(axes: Axes) -> Markup:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context(_STYLE):
        figure.savefig(text, format="svg", metadata=unsigned, transparent=True)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])
