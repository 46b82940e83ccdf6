"""Any file that `replay` and `produce` accept, as batches for the engine."""

import re
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, runtime_checkable

from .. import snapshots
from ..engine.batches import Messages, Rows
from ..engine.job import Job
from ..errors import UserError
from . import recording
from .csv import read_delimited
from .jsonlines import read_json_lines
from .options import FileOptions
from .ordering import oldest_first
from .streams import Input, Source, open_input
from .tables import Columns, typed_rows


@runtime_checkable
class DataFrame(Protocol):
    """A data frame of pandas, Polars or Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


FRAME = "the data frame"
# Told the rows read so far, and the fraction of the file where that is known.
Progress = Callable[[int, float | None], None]

_NOT_DATA = {
    snapshots.MAGIC: "a saved model. Show it with inspect, or go on from it with --start-from",
    b"PK\x03\x04": "a workbook or a zip archive. Save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\xfd7zXZ\x00": "compressed with xz. Unpack it, or pipe it in with - as the file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or pipe it in with - as the file",
    b"BZh9": "compressed with bzip2. Unpack it, or pipe it in with - as the file",
}


def read_batches(
    path: Source | DataFrame,
    options: FileOptions,
    progress: Progress | None = None,
    *,
    job: Job | None = None,
    verbatim: Collection[str] = (),
) -> Generator[Rows | Messages, None, None]:
    """Rows of a table, or messages of JSON Lines or a recording. `-` is standard input.

    Columns in `verbatim` stay text. With a `job`, so do its keys, ids and unused columns.
    """
    columns = Columns(options, job, verbatim)
    if isinstance(path, DataFrame):
        from .columnar import read_frame

        frame = _ahead(typed_rows(read_frame(path, FRAME, columns), columns))
        yield from frame if options.keep_order else oldest_first(frame, FRAME, job)
        return
    with open_input(path) as source:
        rows, batches = 0, _reader(source, columns)
        if not (options.keep_order or source.head.startswith(recording.MAGIC)):
            batches = oldest_first(batches, source.name, job)
        for batch in batches:
            yield batch
            rows += len(batch.offset)
            if progress is not None:
                progress(rows, source.fraction_read())


def _reader(source: Input, columns: Columns) -> Iterator[Rows | Messages]:
    head, encoding = source.head, columns.options.encoding
    for magic, what in _NOT_DATA.items():
        if head.startswith(magic):
            raise UserError(f"{source.name} is {what}.")
    if head.startswith(recording.MAGIC):
        return recording.read_recording(source)
    if head.startswith(b"PAR1\x15"):
        from .columnar import read_parquet

        return _ahead(typed_rows(read_parquet(source, columns), columns))
    named_json = re.search(r"\.(jsonl?|ndjson)(\.gz)?$", source.name, re.IGNORECASE)
    if named_json or re.match(r'\ufeff?[\s\[]*\{\s*["}]', head.decode(encoding, "replace")):
        lines = read_json_lines(source, encoding)
        return _ahead(lines) if source.size else lines  # a live pipe would keep the thread waiting
    return _ahead(typed_rows(read_delimited(source, columns), columns))


def _ahead(batches: Iterator[Rows | Messages]) -> Iterator[Rows | Messages]:
    """Reading, unzipping and Arrow release the GIL, so the next batch is made beside learning."""
    with ThreadPoolExecutor(1, "read") as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch
