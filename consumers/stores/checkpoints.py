"""The stored form of a shard: the engine's pages, and a manifest that vouches for them."""

import time
from collections.abc import Mapping
from typing import Self

import msgspec
from crc32c import crc32c

from stream_lms.errors import SnapshotError, UserError

from .history import Entry

FORMAT = 2
MANIFEST = "manifest"
HISTORY = "history"  # the list of snapshots, which the manifest counts as a page
PAGE = "page/"

Records = dict[str, bytes]
Changes = dict[str, bytes | None]  # None deletes; the manifest comes last
Offsets = dict[str, dict[int, int]]  # the next to read, by topic and partition


class Origin(msgspec.Struct, frozen=True):
    """What a state was learned from. Its offsets mean nothing anywhere else."""

    topic: str
    group: str | None  # None in a folder
    partitions: int | None  # the topic's, with --scale-out

    def check(self, stored: "Origin") -> None:
        if stored.topic != self.topic:
            raise UserError(f"It was learned from topic {stored.topic!r}, not {self.topic!r}.")
        if stored.group != self.group:
            raise UserError(f"It belongs to group {stored.group!r}, not {self.group!r}.")
        if stored.partitions != self.partitions:
            mode = "with" if stored.partitions else "without"
            raise UserError(f"It was learned {mode} --scale-out.")


class Position(msgspec.Struct, frozen=True, kw_only=True):
    """How far a model has read."""

    offsets: Offsets
    topic_ids: dict[str, str]  # a topic that is deleted and made again gets a new id
    epochs: Offsets = {}  # the leader's at each offset, which shows a log that was cut since
    time: int = 0  # when, in Unix milliseconds


class Manifest(Position, frozen=True, kw_only=True):
    format: int
    origin: Origin
    sequence: int  # counts this shard's checkpoints, and is the model's version
    revision: int = 0  # counts its migrations and rollbacks
    pages: int
    checksum: int  # the sum of every page's CRC-32C, so that the manifest stays small


class _Version(msgspec.Struct):
    format: int


def now() -> int:
    return time.time_ns() // 1_000_000


def engine_pages(records: Mapping[str, bytes]) -> Records:
    return {name.removeprefix(PAGE): p for name, p in records.items() if name.startswith(PAGE)}


def _manifest(data: bytes) -> Manifest:
    try:
        if (found := msgspec.json.decode(data, type=_Version).format) > FORMAT:
            raise SnapshotError(
                f"It is in format {found} and this release reads {FORMAT}: upgrade stream-lms."
            )
        return msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError as error:
        raise SnapshotError(f"Its manifest is damaged ({error}).") from error


class Ledger:
    """Follows one shard's stored pages, so that a checkpoint need only carry what changed."""

    def __init__(self) -> None:
        self.manifest: Manifest | None = None
        self.history: list[Entry] = []
        self._checksums: dict[str, int] = {}
        self._unchecked: Changes = {}

    @classmethod
    def open(cls, records: Records) -> tuple[Self, Records]:
        """Check stored records, and return their ledger and the engine's pages."""
        ledger = cls()
        ledger.follow(records)
        ledger.check()
        return ledger, engine_pages(records)

    def follow(self, changes: Mapping[str, bytes | None]) -> None:
        """Take in records that were read, or are about to be written."""
        for name, data in changes.items():
            if name in (MANIFEST, HISTORY):
                self._unchecked[name] = data
            if data is None:
                self._checksums.pop(name, None)
            elif name != MANIFEST:
                self._checksums[name] = crc32c(data, crc32c(name.removeprefix(PAGE).encode()))

    def check(self) -> None:
        """Raise unless the records so far are none, or one whole checkpoint."""
        if data := self._unchecked.get(MANIFEST):
            self.manifest = _manifest(data)
        if self.manifest is None:
            if self._checksums:
                raise SnapshotError("It has pages but no manifest.")
            return
        if (count := len(self._checksums)) != self.manifest.pages:
            raise SnapshotError(f"It has {count} pages and should have {self.manifest.pages}.")
        if sum(self._checksums.values()) != self.manifest.checksum:
            raise SnapshotError("Its pages do not match their checksum.")
        if data := self._unchecked.get(HISTORY):
            self.history = msgspec.json.decode(data, type=list[Entry])
        self._unchecked.clear()

    @property
    def sequence(self) -> int:
        return self.manifest.sequence if self.manifest else 0

    @property
    def revision(self) -> int:
        return self.manifest.revision if self.manifest else 0

    def next(
        self,
        pages: Mapping[str, bytes | None],
        origin: Origin,
        offsets: Offsets,
        topic_ids: dict[str, str],
        history: list[Entry] | None = None,
        revised: bool = False,
        epochs: Offsets | None = None,
    ) -> Changes:
        """The records of the next checkpoint, given the pages that changed since the last.

        The pages of a `revised` model are all that it has, and replace all that were stored.
        """
        changes: Changes = {name: None for name in self._checksums if revised and name != HISTORY}
        changes |= {PAGE + name: page for name, page in pages.items()}
        if history is not None:
            self.history, changes[HISTORY] = history, msgspec.json.encode(history)
        self.follow(changes)
        self.manifest = Manifest(
            format=FORMAT,
            origin=origin,
            sequence=self.sequence + 1,
            revision=self.revision + revised,
            offsets=offsets,
            topic_ids=topic_ids,
            epochs=epochs or {},
            time=now(),
            pages=len(self._checksums),
            checksum=sum(self._checksums.values()),
        )
        return changes | {MANIFEST: msgspec.json.encode(self.manifest)}
