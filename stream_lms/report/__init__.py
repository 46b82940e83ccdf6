"""One self-contained HTML page about a replay, and the same run in a notebook."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..files.playback.replay import Replay

STAGE_MEANINGS = {"I": "steady progress", "II": "near the optimum", "III": "converged"}


def write_report(path: str | Path, replay: Replay) -> None:
    """Write one page that needs no script, no network and no other file."""
    # Late, so that the command line starts without NumPy.
    from ..snapshots import replacing
    from .page import render

    with replacing(path) as file:
        file.write(render(replay).encode(errors="replace"))  # a path need not be UTF-8
