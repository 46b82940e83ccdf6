"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, float | None], None]]:
    """Yields a function to call with the rows and the fraction done. Shows on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda rows, fraction: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn(description),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[rows]:,} rows"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    ) as bar:
        task = bar.add_task(description, total=None, rows=0)

        def advance(rows: int, fraction: float | None) -> None:
            bar.update(task, total=None if fraction is None else 1, completed=fraction, rows=rows)

        yield advance
