"""Time every interface beside its peers. A full run rewrites the figures in docs/benchmarks.md."""

from __future__ import annotations

import os
import platform
import re
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from .results import Comparison, Timing

SUITES = ["estimators", "bases", "commands", "consume", "schemas", "serve"]
PEERS = ["river", "scikit-learn", "polars-ols", "vowpalwabbit", "kafka-python", "quixstreams"]
DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- `make bench` writes everything below. -->\n"


def _duration(seconds: float) -> str:
    unit, size = next(
        ((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s), ("ns", 1e-9)
    )
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def _row(result: Comparison | Timing) -> str:
    if isinstance(result, Timing):
        missed = result.limit is not None and result.seconds > result.limit
        cells = [
            result.what,
            _duration(result.seconds),
            _duration(result.limit) if result.limit else "",
        ]
    else:
        missed = result.target is not None and result.ratio < result.target
        cells = [result.interface, result.ours, _duration(result.our_seconds)]
        cells += [result.peer, _duration(result.peer_seconds), f"{result.ratio:.2f}×"]
        cells += [f"{result.target:g}×" if result.target else ""]
    return "| " + " | ".join(cells) + " **missed**" * missed + " |"


def _machine() -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    packages = ", ".join(f"{name} {version(name)}" for name in ["numba", *PEERS])
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.processor()}, "
        f"{platform.system()}, Python {platform.python_version()}, with {packages}."
    )


def _chart(comparisons: list[Comparison]) -> None:
    from matplotlib.figure import Figure

    shown = [c for c in comparisons if c.target][::-1]
    figure = Figure(figsize=(10, 0.42 * len(shown) + 1), layout="constrained")
    axes, rows = figure.subplots(), range(len(shown))
    colours = ["#2b7bba" if c.ratio >= (c.target or 0) else "#d9822b" for c in shown]
    bars = axes.barh(rows, [c.ratio for c in shown], color=colours, log=True)
    axes.bar_label(bars, [f"{c.ratio:.3g}×" for c in shown], padding=12, fontsize=8)
    axes.scatter(
        [c.target for c in shown], rows, marker="|", color="black", label="target", zorder=3
    )
    axes.set_yticks(rows, [f"{c.interface}: {c.ours}\nagainst {c.peer}" for c in shown], fontsize=8)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set(xlabel="the peer's time over ours", xlim=(0.05, 100), ymargin=0.01)
    axes.legend(loc="upper right")
    figure.savefig(DOCS / "benchmarks.png", dpi=90)


def main(suites: list[str]) -> None:
    results: list[Comparison | Timing] = []
    for suite in suites or SUITES:
        for result in import_module(f"benchmarks.{suite}").run():
            print(_row(result), flush=True)
            results.append(result)
    if suites:
        return
    comparisons = [result for result in results if isinstance(result, Comparison)]
    _chart(comparisons)
    lines = [
        "",
        _machine(),
        "",
        "![The peer's time over ours, for each row with a target](benchmarks.png)",
    ]
    lines += ["", "| Interface | Ours | A row | Peer | A row | Ratio | Target |", "|---" * 7 + "|"]
    lines += map(_row, comparisons)
    lines += ["", "| Duration | Measured | Limit |", "|---" * 3 + "|"]
    lines += (_row(result) for result in results if isinstance(result, Timing))
    page = DOCS / "benchmarks.md"
    page.write_text(page.read_text().split(MARKER)[0] + MARKER + "\n".join(lines) + "\n")


main(sys.argv[1:])
