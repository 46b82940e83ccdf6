"""The demo's progress: a live panel in a terminal, and plain lines anywhere else."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from stream_lms.engine.reporting.status import Status
from stream_lms.report import STAGE_MEANINGS
from stream_lms.report.curves import Curves

COLOURS = {"I": "bright_blue", "II": "yellow", "III": "green"}
BLOCKS = " ▁▂▃▄▅▆▇█"
CHART_HEIGHT = 7
WIDEST = 100

Show = Callable[[Sequence[Status]], None]


@contextmanager
def watching(console: Console) -> Iterator[Show]:
    """Yields a function to call with the history whenever it has grown."""
    if not console.is_interactive:
        yield _Lines(console)
        return
    with Live(console=console, auto_refresh=False) as live:
        yield lambda history: live.update(panel(history, min(console.width, WIDEST)), refresh=True)


def journey(history: Sequence[Status]) -> str:
    """The stages passed through, such as `I → II → III → drift → I`."""
    steps = []
    for drifts, since_drift in groupby(history, key=lambda status: status.drifts):
        steps += ["drift"] if drifts else []
        steps += [stage for stage, _ in groupby(status.stage for status in since_drift)]
    return " → ".join(steps)


def panel(history: Sequence[Status], width: int) -> Panel:
    now = history[-1]
    figures = Table.grid(padding=(0, 2))
    figures.add_column(style="dim", no_wrap=True)
    figures.add_row("learned", f"{now.learned:,} samples")
    figures.add_row("loss", f"{now.loss:.4g}, the recent mean squared error")
    figures.add_row("stage", Text(_stage(now), style=f"bold {COLOURS[now.stage]}"))
    figures.add_row("so far", journey(history))
    figures.add_row("advice", Text(now.models[0].diagnostics.advice if now.models else ""))
    legend = Text("  ").join(Text(f"█ {name}", colour) for name, colour in COLOURS.items())
    body = Group(*_chart(history, width - 12), "", figures)
    return Panel(body, title="RMSE in kW over time, by stage", subtitle=legend, width=width)


def _stage(status: Status) -> str:
    return f"{status.stage}: {STAGE_MEANINGS[status.stage]}"


def _chart(history: Sequence[Status], width: int) -> Iterator[Text]:
    """Bars on a logarithmic scale, thinned to fit the width."""
    errors = Curves.since_start(history).rmse()[1:]
    low, high = errors.min() / 1.5, errors.max()
    heights = CHART_HEIGHT * np.log(errors / low) / np.log(high / low)
    shown = np.linspace(0, len(history) - 1, min(len(history), max(width, 1)), dtype=int)
    for level in reversed(range(CHART_HEIGHT)):
        mark = {CHART_HEIGHT - 1: f"{high:.0f}", 0: f"{low:.0f}"}.get(level, "")
        line = Text.assemble((f"{mark:>7} ", "dim"), no_wrap=True)
        for bar in shown:
            eighths = round(8 * min(max(heights[bar] - level, 0), 1))
            line.append(BLOCKS[eighths], COLOURS[history[bar].stage])
        yield line


class _Lines:
    """A line for each change of stage, and one a second in between."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.shown = Status()
        self.next_line = 0.0

    def __call__(self, history: Sequence[Status]) -> None:
        now = history[-1]
        drifted = now.drifts > self.shown.drifts
        if drifted or now.stage != self.shown.stage or time.monotonic() >= self.next_line:
            line = f"learned {now.learned:>6,}   loss {now.loss:>9.4g}   stage {_stage(now)}"
            self.console.out(line + ("   drift noticed" if drifted else ""), highlight=False)
            self.shown, self.next_line = now, time.monotonic() + 1
