"""The stored form of a shard: the engine's pages, and a manifest that vouches for them."""

from collections.abc import Mapping
from typing import Self

import msgspec
from crc32c import crc32c

from stream_lms.errors import SnapshotError, UserError

FORMAT = 1
MANIFEST = "manifest"
PAGE = "page/"

Records = dict[str, bytes]
Changes = dict[str, bytes | None]  # None deletes; the manifest comes last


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


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    origin: Origin
    sequence: int  # counts this shard's checkpoints
    offsets: dict[str, dict[int, int]]  # the next to read, by topic and partition
    topic_ids: dict[str, str]  # a topic that is deleted and made again gets a new id
    pages: int
    checksum: int  # the sum of every page's CRC-32C, so that the manifest stays small


class _Version(msgspec.Struct):
    format: int


def _checksum(name: str, page: bytes) -> int:
    return crc32c(page, crc32c(name.encode()))


class Ledger:
    """Follows one shard's stored pages, so that a checkpoint need only carry what changed."""

    def __init__(self) -> None:
        self.manifest: Manifest | None = None
        self._checksums: dict[str, int] = {}

    @classmethod
    def open(cls, records: Records) -> tuple[Self, Records]:
        """Check stored records, and return their ledger and the engine's pages."""
        ledger = cls()
        if not records:
            return ledger, {}
        if MANIFEST not in records:
            raise SnapshotError("It has pages but no manifest.")
        try:
            if (found := msgspec.json.decode(records[MANIFEST], type=_Version).format) > FORMAT:
                raise SnapshotError(
                    f"It is in format {found} and this release reads {FORMAT}: upgrade stream-lms."
                )
            manifest = ledger.manifest = msgspec.json.decode(records[MANIFEST], type=Manifest)
        except msgspec.DecodeError as error:
            raise SnapshotError(f"Its manifest is damaged ({error}).") from error
        pages = {name.removeprefix(PAGE): p for name, p in records.items() if name != MANIFEST}
        ledger._checksums = {name: _checksum(name, page) for name, page in pages.items()}
        if len(pages) != manifest.pages:
            raise SnapshotError(f"It has {len(pages)} pages and should have {manifest.pages}.")
        if sum(ledger._checksums.values()) != manifest.checksum:
            raise SnapshotError("Its pages do not match their checksum.")
        return ledger, pages

    @property
    def sequence(self) -> int:
        return self.manifest.sequence if self.manifest else 0

    def next(
        self,
        pages: Mapping[str, bytes | None],
        origin: Origin,
        offsets: dict[str, dict[int, int]],
        topic_ids: dict[str, str],
    ) -> Changes:
        """The records of the next checkpoint, given the pages that changed since the last."""
        for name, page in pages.items():
            if page is None:
                self._checksums.pop(name, None)
            else:
                self._checksums[name] = _checksum(name, page)
        self.manifest = Manifest(
            format=FORMAT,
            origin=origin,
            sequence=self.sequence + 1,
            offsets=offsets,
            topic_ids=topic_ids,
            pages=len(self._checksums),
            checksum=sum(self._checksums.values()),
        )
        changes = {PAGE + name: page for name, page in pages.items()}
        return changes | {MANIFEST: msgspec.json.encode(self.manifest)}
