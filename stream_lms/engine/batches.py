"""What goes into the engine and what comes out, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints

if TYPE_CHECKING:
    import pyarrow as pa

Texts = NDArray[np.object_]  # each a str or None

EVENTS, LABELS = 0, 1
REASONS = (
    "malformed",
    "too_large",
    "not_a_number",
    "out_of_range",
    "target_out_of_range",
    "no_key",
    "limit",
    "failed",
)
SKIPS = ("deletes", "tombstones", "others")  # messages in an envelope that hold no row


@dataclass(frozen=True, slots=True)
class Spans:
    """Byte strings that share one buffer. A length of -1 is a null."""

    data: bytes
    start: Ints
    length: Ints

    @classmethod
    def of(cls, items: Sequence[bytes | None]) -> Spans:
        length = np.array([-1 if item is None else len(item) for item in items], dtype=np.int64)
        size = np.maximum(length, 0)
        return cls(b"".join(filter(None, items)), np.cumsum(size) - size, length)

    @classmethod
    def nulls(cls, count: int) -> Spans:
        return cls(b"", np.zeros(count, np.int64), np.full(count, -1))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, row: int) -> bytes | None:
        start, length = self.start[row], self.length[row]
        return None if length < 0 else self.data[start : start + length]

    def __iter__(self) -> Iterator[bytes | None]:
        for start, length in zip(self.start.tolist(), self.length.tolist(), strict=True):
            yield None if length < 0 else self.data[start : start + length]

    def items(self) -> list[bytes]:
        """The byte strings, of which none is null."""
        data, stops = self.data, (self.start + self.length).tolist()
        return [data[start:stop] for start, stop in zip(self.start.tolist(), stops, strict=True)]

    def take(self, rows: Ints | slice) -> Spans:
        return Spans(self.data, self.start[rows], self.length[rows])


@dataclass(frozen=True, slots=True)
class Schema:
    """One schema of a registry. Protobuf's texts are descriptors in base64."""

    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str] = field(default_factory=dict)  # each after those that it needs
    fault: str | None = None  # why it cannot be used


@dataclass(frozen=True, slots=True)
class Messages:
    """Undecoded messages in the order to learn them."""

    keys: Spans
    values: Spans
    topic: Ints  # EVENTS or LABELS
    partition: Ints
    offset: Ints
    timestamp: Ints  # milliseconds
    headers: Spans | None = None  # each record's, as Kafka lays them out: a count, then the pairs
    schemas: Mapping[bytes, Schema] | None = None  # by id; None when no registry was asked

    @classmethod
    def numbered(cls, offset: Ints, values: Spans | None = None) -> Messages:
        """Events from a file, which have no key, partition or time."""
        zeros = np.zeros(len(offset), np.int64)
        nothing = Spans.nulls(len(offset))
        return cls(nothing, nothing if values is None else values, zeros, zeros, offset, zeros)

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, rows: Ints | slice) -> Messages:
        return Messages(
            self.keys.take(rows),
            self.values.take(rows),
            self.topic[rows],
            self.partition[rows],
            self.offset[rows],
            self.timestamp[rows],
            None if self.headers is None else self.headers.take(rows),
            self.schemas,
        )


@dataclass(frozen=True, slots=True)
class Reject:
    """A message, or one row of it, that was not learned."""

    topic: int
    partition: int
    offset: int  # for a file, the row's number
    reason: str  # one of REASONS, fit for a metric label
    detail: str  # a sentence for a person
    key: bytes | None = None
    value: bytes | None = None
    headers: bytes | None = None  # as in `Messages`


@dataclass(frozen=True, slots=True)
class Rows:
    """A file's decoded rows. Columns hold numbers, text, flags, times or lists; null is missing."""

    table: pa.Table
    offset: Ints  # each row's number among the file's data rows, from 0
    rejects: Sequence[Reject] = ()  # rows the reader could not fit into the table
    # "category", "time" or "number", where a column's sample shows more than a first value would.
    kinds: Mapping[str, str] = field(default_factory=dict)
    first: Mapping[str, str] = field(default_factory=dict)  # "day" or "month", in a column's dates


@dataclass(frozen=True, slots=True)
class Predictions:
    """One entry for each event, made before its target was learned."""

    partition: Ints
    offset: Ints
    prediction: Floats
    lower: Floats
    upper: Floats
    target: Floats  # NaN where the event had none
    key: Texts | None  # when the job has a key
    id: Texts | None  # when the job has an id field
    row: Ints | None = None  # the place within its message, when any message held many rows

    def __len__(self) -> int:
        return len(self.offset)

    @classmethod
    def joined(cls, parts: Sequence[Predictions]) -> Predictions:
        """One after another; there is at least one part."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for name in cls.__slots__:
            pieces = [getattr(part, name) for part in parts]
            if all(piece is None for piece in pieces):
                columns[name] = None
            else:
                filled = zip(pieces, parts, strict=True)
                columns[name] = np.concatenate(
                    [np.zeros(len(part), np.int64) if x is None else x for x, part in filled]
                )
        return cls(**columns)


class Caution(str):
    """A notice to log as a warning."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """Everything one batch produced."""

    predictions: Predictions
    rejects: Sequence[Reject]
    notices: Sequence[str]  # said once: how a column was taken, a suspected leak
    new_keys: Sequence[str] = ()  # keys whose first event this engine has just seen
