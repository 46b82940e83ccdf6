"""Snapshots: earlier models of a shard, of which a bounded number are kept.

A snapshot is a model file, compressed and cut into parts. Its entry in the shard's history is
part of the checkpoint that stores it.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import lz4.frame
import msgspec

from stream_lms import snapshots
from stream_lms.errors import SnapshotError
from stream_lms.snapshots import Snapshot

PART_BYTES = 500_000
HOUR = 3_600_000  # milliseconds
NEWEST = 24
FIRST_OF_EACH = {HOUR: 24, 24 * HOUR: 14}  # a period, and of how many the first is kept
MOST_BYTES = 2 << 30
FEWEST = 3  # are kept whatever their size

Reason = Literal["start", "periodic", "stop", "before migration", "before rollback"]


class Entry(msgspec.Struct, frozen=True):
    number: int
    time: int  # Unix milliseconds
    reason: Reason
    version: int
    learned: int
    size: int
    keys: int = 0  # those of a starting model have learned, though `learned` does not count it yet

    def part_names(self) -> list[str]:
        return [f"{self.number}/{part}" for part in range(-(-self.size // PART_BYTES))]


def pack(model: Snapshot) -> bytes:
    return bytes(lz4.frame.compress(snapshots.encode(model)))


def cut(entry: Entry, packed: bytes) -> dict[str, bytes]:
    starts = range(0, len(packed), PART_BYTES)
    return {
        n: packed[at : at + PART_BYTES] for n, at in zip(entry.part_names(), starts, strict=True)
    }


def unpack(entry: Entry, parts: Mapping[str, bytes]) -> Snapshot:
    try:
        data = lz4.frame.decompress(b"".join(parts[name] for name in entry.part_names()))
    except (KeyError, RuntimeError):
        raise SnapshotError("That snapshot was deleted or damaged. Choose another time.") from None
    return snapshots.decode(data, "That snapshot")


def thinned(entries: Sequence[Entry]) -> list[Entry]:
    """Those to keep, oldest first. A burst of restarts cannot push out yesterday's."""
    keep = set(entries[-NEWEST:])
    for period, count in FIRST_OF_EACH.items():
        firsts = {entry.time // period: entry for entry in reversed(entries)}
        keep.update(list(firsts.values())[:count])
    kept = [entry for entry in entries if entry in keep]
    while len(kept) > FEWEST and sum(entry.size for entry in kept) > MOST_BYTES:
        del kept[0]
    return kept
