"""JSON Lines: each line is a message, which the engine decodes as it would one from Kafka."""

import re
from collections.abc import Iterator

import numpy as np

from ..engine.batches import Messages, Spans
from ..errors import UserError
from .streams import Input, line_blocks


def read_json_lines(source: Input, encoding: str) -> Iterator[Messages]:
    row = 0
    for block in line_blocks(source, encoding, table=False):
        if row == 0:
            block.decode()  # raises the error that names the encoding
            if re.match(rb"\s*(\[|\{\s*[\r\n])", block):
                raise UserError(
                    f"{source.name} is one JSON array or document, not JSON Lines. "
                    "Write one object on each line, for example with: jq -c '.[]'"
                )
        lines = _lines(block)
        if count := len(lines):
            yield Messages.numbered(np.arange(row, row + count), lines)
            row += count


def _lines(block: bytes) -> Spans:
    """The lines that are not blank."""
    data = np.frombuffer(block, dtype=np.uint8)
    breaks = data == ord("\n")
    if b"\r" in block:
        breaks |= data == ord("\r")
    end = np.append(np.flatnonzero(breaks), len(data))
    start = np.append(0, end[:-1] + 1)
    start, end = start[end > start], end[end > start]
    keep = data[start] > ord(" ")
    for line in np.flatnonzero(~keep).tolist():
        keep[line] = not block[start[line] : end[line]].isspace()
    return Spans(block, start[keep], (end - start)[keep])
