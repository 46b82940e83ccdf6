"""The one place that tells which format a message has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Ints
from ..batches import Messages, Schema, Spans, Texts
from ..job import MESSAGE_KEY
from ..values import Cells, Reader, as_texts
from ..values.cells import in_order
from .envelopes import as_json
from .framed.frames import KEY_HEADER, VALUE_HEADER, Frame, frames_of, shown
from .framed.schemed import Codec, Schemed, codec_of
from .json import Json, parse
from .protocol import Format, Listener, Refusal

RUN = 4096  # messages decoded together
JSON, ARROW = -1, -2  # any other kind is an index among a batch's frames
ARROW_START = 0xFF  # no UTF-8 text has this byte
MOST_SCHEMAS = 256  # whose decoders are kept
NO_REGISTRY = "the message is framed for a schema registry: give --schema-registry URL"

Schemas = Mapping[bytes, Schema] | None


class Decoder:
    """Messages as `Cells`. A topic may mix formats, and a bad message costs only itself."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._job = reader, reader.job
        self._json = Json(reader)
        self._schemed: dict[Frame, tuple[Codec, Format]] = {}

    def decode(
        self,
        messages: Messages,
        refuse: Callable[[int, str, str], None],
        warn: Callable[[str, str], None],
        skip: Callable[[str], None] = lambda _: None,
    ) -> Iterator[Cells]:
        parts = self._values(messages, Listener(refuse, warn, skip))
        if MESSAGE_KEY not in self._reader.text_fields:
            return parts
        keys = self._keys(messages)
        return (replace(c, texts=c.texts | {MESSAGE_KEY: keys[c.source]}) for c in parts)

    def _values(self, messages: Messages, listener: Listener) -> Iterator[Cells]:
        frames, kinds, bodies = frames_of(messages.values, messages.headers, VALUE_HEADER)
        first = np.zeros(len(bodies), np.uint8)
        filled = bodies.length > 0
        first[filled] = np.frombuffer(bodies.data, np.uint8)[bodies.start[filled]]
        if messages.schemas is None and frames:  # JSON needs no schema, if nothing precedes it
            kinds[(first == ord("{")) & (bodies.start == messages.values.start)] = JSON
        kinds[(kinds == JSON) & (first == ARROW_START)] = ARROW
        source = self._within_limits(bodies, listener)

        def decoded(kind: int, some: Ints) -> Iterator[Cells]:
            try:
                found = self._format(kind, frames, messages.schemas)
            except Refusal as refusal:
                if messages.schemas is None:
                    listener.warn("framed", f"Messages are being rejected: {NO_REGISTRY}.")
                for index in some.tolist():
                    listener.refuse(index, *refusal.args)
            else:
                yield from found.decode(bodies.take(some).items(), some, listener)

        for start in range(0, len(source), RUN):
            some = source[start : start + RUN]
            cuts = np.flatnonzero(np.diff(kinds[some])) + 1
            if len(cuts) < 8 or ARROW in kinds[some]:
                for run in np.split(some, cuts):
                    yield from decoded(kinds[run[0]], run)
            else:  # producers with different schemas take turns
                groups = ((kind, some[kinds[some] == kind]) for kind in np.unique(kinds[some]))
                yield from in_order([cells for group in groups for cells in decoded(*group)])

    def _within_limits(self, values: Spans, listener: Listener) -> Ints:
        limit = self._job.max_message_bytes
        usable = (values.length >= 0) & (values.length <= limit)
        for index in np.flatnonzero(~usable).tolist():
            if (size := values.length[index]) > 0:
                detail = f"{size:,} bytes is over --max-message-bytes {limit}"
                listener.refuse(index, "too_large", detail)
            elif self._job.envelope:
                listener.skip("tombstones")
            else:
                listener.refuse(index, "malformed", "the message is null")
        return np.flatnonzero(usable)

    def _format(self, kind: int, frames: list[Frame], schemas: Schemas) -> Format:
        if kind == ARROW:
            from .arrow import Arrow  # a run of JSON need not wait for pyarrow to load

            return Arrow(self._reader)
        return self._json if kind == JSON else self._of_schema(frames[kind], schemas)[1]

    def _of_schema(self, frame: Frame, schemas: Schemas) -> tuple[Codec, Format]:
        if schemas is None:
            raise Refusal("malformed", NO_REGISTRY)
        if frame.id not in schemas:
            raise Refusal("malformed", f"the schema registry has no schema {shown(frame.id)}")
        if frame not in self._schemed:
            if len(self._schemed) >= MOST_SCHEMAS:
                self._schemed.clear()
            codec = codec_of(frame, schemas[frame.id], self._job.max_message_bytes)
            self._schemed[frame] = codec, Schemed(self._reader, codec)
        return self._schemed[frame]

    def _keys(self, messages: Messages) -> Texts:
        if messages.schemas is None and not self._job.envelope:
            return as_texts([_text(key) for key in messages.keys])
        frames, kinds, bodies = frames_of(messages.keys, messages.headers, KEY_HEADER)
        keys = list(zip(kinds.tolist(), bodies, messages.keys, strict=True))
        texts = {}
        for kind, body, whole in set(keys):
            texts[kind, body, whole] = _text(whole)
            with suppress(Refusal):  # bytes that only look framed are a key like any other
                if body is not None and kind != JSON:
                    (text,) = self._of_schema(frames[kind], messages.schemas)[0].as_json([body])
                    texts[kind, body, whole] = _key_in(text)
                elif body and self._job.envelope and body.startswith(b"{"):
                    texts[kind, body, whole] = _key_in(body)
        return as_texts([texts[key] for key in keys])


def _text(key: bytes | None) -> str:
    return (key or b"").decode(errors="backslashreplace")


def _key_in(text: bytes) -> Any:
    """A record of one field stands for that field's value."""
    value = parse(text)
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        value = value["payload"]
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return as_json(value).decode() if isinstance(value, dict | list) else value
