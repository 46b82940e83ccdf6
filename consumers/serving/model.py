"""A read-only model that answers for rows as the consumer would."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from stream_lms import snapshots
from stream_lms.engine.job import MESSAGE_KEY
from stream_lms.engine.loaded.replica import Replica
from stream_lms.errors import UserError

from ..broker.internals.names import murmur2

Row = Mapping[str, Any]


class Answer(msgspec.Struct, omit_defaults=True, gc=False):
    """A prediction, and the model that made it."""

    prediction: float
    lower: Annotated[float | None, Meta(description="Null while nothing has been learned.")]
    upper: Annotated[float | None, Meta(description="Null while nothing has been learned.")]
    model: Annotated[str, Meta(description="The consumer group, or the file's name.")]
    version: Annotated[int, Meta(description="The checkpoint's number, or the file's checksum.")]
    shares: Annotated[
        dict[str, float] | None,
        Meta(description="On request, each feature's part. They add up to the linear score."),
    ] = None


class NotReady(UserError):
    """There is no model to answer from yet."""


@dataclass(frozen=True, slots=True)
class Part:
    """One shard's model at one checkpoint."""

    replica: Replica
    version: int
    revision: int = 0


class ServedModel:
    """Safe to call from any number of threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lock = threading.Lock()
        self._parts: dict[int, Part] = {}  # by shard
        self._shards = 1

    @classmethod
    def from_file(cls, path: snapshots.StrPath) -> Self:
        data, model = Path(path).read_bytes(), cls(Path(path).stem)
        replica = Replica.from_snapshot(snapshots.decode(data, str(path)))
        model._parts = {0: Part(replica, int.from_bytes(data[-4:], "little"))}
        return model

    @property
    def ready(self) -> bool:
        with self._lock:
            return bool(self._parts)

    @property
    def versions(self) -> dict[int, int]:
        """By partition with --scale-out. Otherwise there is one, under 0."""
        with self._lock:
            return {shard: part.version for shard, part in self._parts.items()}

    @property
    def staleness(self) -> float:
        """Seconds since this was last known to be the newest model. A file's always is."""
        return 0.0

    def predict(self, row: Row, *, shares: bool = False) -> Answer:
        """Takes a row as the topic's messages have it, with any message key under "@key"."""
        with self._lock:
            return self._answer(row, shares)

    def predict_many(self, rows: Sequence[Row], *, shares: bool = False) -> list[Answer]:
        """No checkpoint is taken up between one row and the next."""
        answers: list[Answer] = []
        with self._lock:
            try:
                answers.extend(self._answer(row, shares) for row in rows)
            except NotReady:
                raise
            except UserError as error:
                raise UserError(f"Row {len(answers)}: {error}") from error
        return answers

    def predict_one(self, x: Row) -> float:
        return self.predict(x).prediction

    def _answer(self, row: Row, shares: bool) -> Answer:
        key = row.get(MESSAGE_KEY)
        part = self._part_for(row, key)
        prediction, lower, upper = part.replica.predict(row, key)
        if not math.isfinite(prediction):
            raise UserError("The row's values are too large to give a finite prediction.")
        parts = part.replica.shares(row, key) if shares else None
        return Answer(prediction, lower, upper, self.name, part.version, parts)

    def _part_for(self, row: Row, message_key: Any) -> Part:
        """The shard that has met the row's key, or else the one that Kafka would send it to."""
        parts = self._parts
        if not parts:
            raise NotReady(f"There is no checkpoint of {self.name!r} yet.")
        first = next(iter(parts.values()))
        if len(parts) == 1 or (key := first.replica.key_of(row, message_key)) is None:
            return first
        for part in parts.values():
            if part.replica.has_met(key):
                return part
        shard = (murmur2(key.encode(errors="replace")) & 0x7FFFFFFF) % self._shards
        return parts.get(shard, first)
