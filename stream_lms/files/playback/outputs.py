"""The files that a replay writes."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ... import snapshots
from ...engine.batches import Predictions
from ...errors import UserError
from ..streams import STANDARD_INPUT, Source


def check_outputs(
    outputs: Mapping[str, Source | None], inputs: Mapping[str, Source | None]
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file."""
    taken = {_identity(path): name for name, path in inputs.items() if path is not None}
    for option, given in outputs.items():
        if given is None:
            continue
        path = Path(given).resolve()
        if given == STANDARD_INPUT or (path.exists() and not path.is_file()):
            raise UserError(f"{option} needs the name of an ordinary file, not {str(given)!r}.")
        if not path.parent.is_dir():
            raise UserError(f"{option} {given}: there is no folder {path.parent}.")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
            writable = not path.exists() or os.access(path, os.W_OK)
        except OSError:
            writable = False
        if not writable:
            raise UserError(f"{option} {given}: no permission to write there.")
        if (other := taken.setdefault(_identity(path), option)) != option:
            raise UserError(f"{option} {given} would overwrite {other}. Choose another name.")


def _identity(path: Source) -> object:
    """The same for two names of one file, links and redirected standard input included."""
    try:
        status = os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else Path(path).stat()
    except (OSError, ValueError, AttributeError):
        return Path(path).resolve()
    return status.st_dev, status.st_ino


@contextmanager
def when_whole(path: Source) -> Iterator[BinaryIO]:
    """A file that has no name while it is written, so that a killed run leaves nothing behind."""
    with tempfile.TemporaryFile(dir=Path(path).resolve().parent) as draft:
        yield draft
        draft.seek(0)
        with snapshots.replacing(path) as file:
            shutil.copyfileobj(draft, file, 2**20)


def write_predictions(file: BinaryIO, predictions: Predictions, recorded: bool) -> None:
    """Add rows to a CSV file, after a header if they are its first."""
    p = predictions
    columns = {"row": p.offset + 1}
    if recorded:
        within = np.zeros_like(p.offset) if p.row is None else p.row
        columns = {"partition": p.partition, "offset": p.offset, "row": within + 1}
    for name, texts in (("key", p.key), ("id", p.id)):
        if texts is not None:
            columns[name] = _as_spreadsheet_text(pa.array(texts, pa.string()))
    for name in ("target", "prediction", "lower", "upper"):
        values = getattr(p, name)  # a bound is infinite until the model has seen an error
        columns[name] = pa.array(values, mask=~np.isfinite(values))
    if not file.tell():
        file.write(",".join(columns).encode() + b"\n")
    csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False))


def _as_spreadsheet_text(texts: pa.Array) -> pa.Array:
    """An apostrophe before anything that a spreadsheet would run as a formula."""
    quoted = pc.replace_substring_regex(texts, r"^(\s*[-=+@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, r"^[-+]\d+(\.\d+)?$"), texts, quoted)
