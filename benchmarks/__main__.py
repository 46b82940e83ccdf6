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

SUITES = ["estimators", "calls", "bases", "commands", "consume", "schemas", "serve"]
PEERS = ["river", "scikit-learn", "polars-ols", "vowpalwabbit", "kafka-python", "quixstreams"]
DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- `make bench` writes everything below. -->\n"


def _duration(seconds: float) -> str:
    unit, size = next(
        ((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s), ("ns", 1e-9)
    )
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def _row(result: Comparison | Timing, *more: str) -> str:
    if isinstance(result, Timing):
        cells = [result.what, _duration(result.seconds)]
    else:
        cells = [result.interface, result.ours, _duration(result.our_seconds)]
        cells += [result.peer, _duration(result.peer_seconds), f"{result.ratio:.2f}×"]
    return "| " + " | ".join([*cells, *more]) + " |"


def _verdict(result: Comparison | Timing) -> str:
    """For the terminal only: the manual gives the figures alone."""
    if isinstance(result, Timing) and result.limit:
        return f"limit {_duration(result.limit)}" + ", MISSED" * (result.seconds > result.limit)
    if isinstance(result, Comparison) and result.target:
        return f"target {result.target:g}×" + ", MISSED" * (result.ratio < result.target)
    return ""


def _machine() -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    packages = ", ".join(f"{name} {version(name)}" for name in ["numba", *PEERS])
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.processor()}, "
        f"{platform.system()}, Python {platform.python_version()}, with {packages}."
    )


def main(suites: list[str]) -> None:
    results: list[Comparison | Timing] = []
    for suite in suites or SUITES:
        for result in import_module(f"benchmarks.{suite}").run():
            print(_row(result, _verdict(result)), flush=True)
            results.append(result)
    if suites:
        return
    comparisons = [result for result in results if isinstance(result, Comparison)]
    lines = [
        "",
        _machine(),
        "",
        "| Interface | Ours | A row | Peer | A row | Ratio |",
        "|---" * 6 + "|",
    ]
    lines += map(_row, comparisons)
    lines += ["", "| Duration | Measured |", "|---" * 2 + "|"]
    lines += (_row(result) for result in results if isinstance(result, Timing))
    page = DOCS / "benchmarks.md"
    page.write_text(page.read_text().split(MARKER)[0] + MARKER + "\n".join(lines) + "\n")


main(sys.argv[1:])
