"""Moved to `formats`."""

from collections.abc import Callable, Iterator

import numpy as np

from . import formats
from .batches import Messages, Spans
from .values import Cells, Reader


class Decoder:
    def __init__(self, reader: Reader) -> None:
        self._decoder = formats.Decoder(reader)

    def decode(self, values: Spans, refuse: Callable[[int, str, str], None]) -> Iterator[Cells]:
        messages = Messages.numbered(np.arange(len(values)), values)
        return self._decoder.decode(messages, refuse, lambda *_: None)
