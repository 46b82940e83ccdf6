"""The one place that tells which format a message has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...arrays import Ints
from ..batches import Messages, Spans
from ..job import MESSAGE_KEY
from ..values import Cells, Reader, as_texts
from .json import Json
from .protocol import Format, Listener

RUN = 4096  # messages decoded together
JSON, ARROW = 0, 1
ARROW_START = 0xFF  # no UTF-8 text has this byte


class Decoder:
    """Messages as `Cells`. A topic may mix formats, and a bad message costs only itself."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._formats: dict[int, Format] = {JSON: Json(reader)}

    def decode(
        self,
        messages: Messages,
        refuse: Callable[[int, str, str], None],
        warn: Callable[[str, str], None],
    ) -> Iterator[Cells]:
        parts = self._values(messages.values, Listener(refuse, warn))
        if MESSAGE_KEY not in self._reader.text_fields:
            return parts
        keys = as_texts([(key or b"").decode(errors="backslashreplace") for key in messages.keys])
        return (replace(c, texts=c.texts | {MESSAGE_KEY: keys[c.source]}) for c in parts)

    def _values(self, values: Spans, listener: Listener) -> Iterator[Cells]:
        source = self._within_limits(values, listener)
        starts = values.start[source]
        kinds = np.where(np.frombuffer(values.data, np.uint8)[starts] == ARROW_START, ARROW, JSON)
        cuts = {*range(0, len(source), RUN), *(np.flatnonzero(np.diff(kinds)) + 1).tolist()}
        for start, stop in pairwise([*sorted(cuts), len(source)]):
            some = source[start:stop]
            yield from self._format(kinds[start]).decode(values.take(some).items(), some, listener)

    def _within_limits(self, values: Spans, listener: Listener) -> Ints:
        limit = self._reader.job.max_message_bytes
        usable = (values.length > 0) & (values.length <= limit)
        for index in np.flatnonzero(~usable).tolist():
            if (size := values.length[index]) > 0:
                detail = f"{size:,} bytes is over --max-message-bytes {limit}"
                listener.refuse(index, "too_large", detail)
            else:
                listener.refuse(index, "malformed", f"the message is {'null' if size else 'empty'}")
        return np.flatnonzero(usable)

    def _format(self, kind: int) -> Format:
        if kind not in self._formats:
            from .arrow import Arrow  # a run of JSON need not wait for pyarrow to load

            self._formats[kind] = Arrow(self._reader)
        return self._formats[kind]
