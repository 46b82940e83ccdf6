"""One self-contained HTML page about a replay."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..files.replay import Replay


def write_report(path: str | Path, replay: Replay) -> None:
    """Write one page that needs no script, no network and no other file."""
    # Late, so that `curves` can be used without matplotlib.
    from ..snapshots import replacing
    from .charts import own_style
    from .page import render

    with own_style(), replacing(path) as file:
        file.write(render(replay).encode())
