"""Charts as inline SVG.

Only numbers and fixed words are drawn here. Names from the data belong in the template, which
escapes them and leaves their script and fonts to the browser.
"""

import io
from collections.abc import Mapping
from contextlib import AbstractContextManager

import matplotlib.style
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
    "suggested_step": "#f0c15c",
    "bias_squared": "#d55e00",
    "variance": "#0072b2",
    "noise": "#8a93a0",
    "target": "#1c2430",
    "interval": "#c3dcf2",
    "I": "#d9e8fa",
    "II": "#fdeec2",
    "III": "#e2f3e4",
}
WIDTHS = {"model": 1.7, "suggested_step": 3}  # the suggestion must show under an equal step
WIDE, HALF = (10.4, 3.0), (4.9, 2.5)
MOST_DRIFT_LINES = 30


def own_style() -> AbstractContextManager[None]:
    """Draw inside this: it sets the user's matplotlibrc aside, and keeps text as text."""
    style = {
        **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), "#566070"),
        "axes.edgecolor": "#b6bdc7",
        "axes.xmargin": 0.005,
        "font.size": 9,
        "svg.fonttype": "none",
        "svg.hashsalt": "stream-lms",  # the same run gives the same bytes
    }
    return matplotlib.style.context(["default", style])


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
    """Below the predictions, the same less the prediction: there a narrow interval is legible."""
    columns = np.array([recent.prediction, recent.target, recent.lower, recent.upper])[:, -most:]
    events = np.arange(1, columns.shape[1] + 1)
    if not events.size:
        return None
    # Early intervals can be enormous: they may run off the chart, but a typical one sets its scale.
    widths = columns[3] - columns[2]
    bounded = np.isfinite(widths)  # not so until the model has seen an error
    reach = 0.75 * np.median(np.append(widths[bounded], 0))
    figure = Figure(figsize=(WIDE[0], 3.8), layout="constrained")
    above, below = map(_plain, figure.subplots(2, sharex=True, height_ratios=(2, 1)))
    for axes, (prediction, target, *interval) in ((above, columns), (below, columns - columns[0])):
        axes.plot(events, prediction, color=COLOURS["model"], linewidth=1.2)
        axes.plot(events, target, ".", color=COLOURS["target"], markersize=4)
        low, high = axes.get_ylim()
        low, high = axes.set_ylim(
            min(low, prediction.min() - reach), max(high, prediction.max() + reach)
        )
        lower, upper = np.clip(interval, low, high)
        axes.fill_between(events, lower, upper, where=bounded, color=COLOURS["interval"], lw=0)
    below.set_xlabel(f"the last {events.size} events")
    below.set_ylabel("error")
    return _svg(below)


def sparkline(samples: Floats, values: Floats, low: float, high: float) -> Markup:
    axes = Figure(figsize=(4.4, 0.36)).add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set_xlim(samples[0], max(samples[-1], samples[0] + 1))
    axes.axhline(0, color="#d5dae1", linewidth=0.8)
    axes.plot(samples, values, color=COLOURS["model"], linewidth=1.1)
    room = 0.1 * max(high - low, 1e-6 * abs(high)) or 1
    axes.set_ylim(low - room, high + room)
    return _svg(axes)


def _lines(samples: Floats, lines: Mapping[str, Floats], size: tuple[float, float]) -> Axes | None:
    """On a logarithmic scale if the values span over a decade. None if there is nothing to draw."""
    values = np.array(list(lines.values()))
    known = np.isfinite(values)
    if known.any(axis=0).sum() < 2:
        return None
    values = values[known]
    axes = _plain(Figure(figsize=size, layout="constrained").add_subplot())
    axes.set_xlabel("samples learned")
    positive = values[values > 0]
    logarithmic = 2 * positive.size > values.size and positive.max() > 10 * positive.min()
    if logarithmic:
        _use_decades(axes, positive)
    for name, line in lines.items():
        marker = "." if np.isfinite(line).sum() < 20 else ""
        width = WIDTHS.get(name, 1.2)
        axes.plot(samples, line, marker=marker, color=COLOURS[name], linewidth=width)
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


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(length=0, pad=5)
    axes.grid(axis="y", color=COLOURS["target"], alpha=0.1, linewidth=0.7)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value, digits=7)))
    return axes


def _svg(axes: Axes) -> Markup:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=unsigned, transparent=True)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])
