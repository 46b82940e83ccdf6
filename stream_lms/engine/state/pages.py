"""State as named pages of bounded size, written only when they change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import lz4.frame
import numpy as np

from ... import snapshots
from ...arrays import Ints
from ...errors import SnapshotError
from ...snapshots import Snapshot

PAGE_BYTES = 500_000
SPARE_PAGES = 32
LIST_ITEMS = 4096


def grown(array: np.ndarray, rows: int, fill: Any = 0) -> np.ndarray:
    """The array with at least this many rows, at an amortised constant cost for each."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill != 0:
        larger[len(array) :] = fill
    return larger


class Pages:
    """Stores each snapshot, LZ4-compressed, as the pages `name/0`, `name/1` and so on."""

    def __init__(self, stored: Mapping[str, bytes]) -> None:
        self.parts: dict[str, int] = {}
        for key in stored:
            name = key.rpartition("/")[0]
            self.parts[name] = self.parts.get(name, 0) + 1
        self._changes: dict[str, bytes | None] = {}
        self._lists: dict[str, list[Any]] = {}  # as last written

    def read(self, name: str, stored: Mapping[str, bytes]) -> Snapshot:
        try:
            data = b"".join(stored[f"{name}/{part}"] for part in range(self.parts[name]))
            data = lz4.frame.decompress(data)
        except KeyError:
            raise SnapshotError(f"the stored state lacks its page {name!r}") from None
        except (RuntimeError, MemoryError) as error:
            raise SnapshotError(f"the stored page {name!r} is damaged: {error}") from None
        return snapshots.decode(data, f"the stored page {name!r}")

    def write(self, name: str, data: bytes) -> None:
        """Empty data deletes."""
        data = data and lz4.frame.compress(data)
        self._changes |= {f"{name}/{part}": None for part in range(self.parts.pop(name, 0))}
        for part, start in enumerate(range(0, len(data), PAGE_BYTES)):
            self._changes[f"{name}/{part}"] = data[start : start + PAGE_BYTES]
            self.parts[name] = part + 1

    def write_lists(self, lists: dict[str, list[Any]]) -> dict[str, int]:
        """Store long lists, writing only the stretches that changed. Gives their lengths."""
        for name in sorted(lists.keys() | self._lists.keys()):
            now, before = lists.get(name, []), self._lists.get(name, [])
            for start in range(0, max(len(now), len(before)), LIST_ITEMS):
                items = now[start : start + LIST_ITEMS]
                if items != before[start : start + LIST_ITEMS]:
                    data = snapshots.encode(Snapshot({"items": items})) if items else b""
                    self.write(f"{name}/{start // LIST_ITEMS}", data)
        self._lists = {name: items.copy() for name, items in lists.items()}
        return {name: len(items) for name, items in lists.items()}

    def read_list(self, name: str, stored: Mapping[str, bytes], length: int) -> list[Any]:
        parts = (self.read(f"{name}/{at}", stored) for at in range(-(-length // LIST_ITEMS)))
        items = [item for part in parts for item in part.meta["items"]]
        if len(items) != length:
            raise SnapshotError(f"some of the stored state's {name} pages are out of date")
        self._lists[name] = items.copy()
        return items

    def changes(self) -> dict[str, bytes | None]:
        changes, self._changes = self._changes, {}
        return changes


@dataclass(slots=True)
class _Page:
    generation: int
    records: Ints
    live: int  # how many of the records have no later copy


class Journal:
    """Numbered records, of which a checkpoint writes only those that changed.

    Changed records are packed into fresh pages, and the latest copy of a record counts. A page is
    deleted when none of its copies counts. When over a fifth of all copies are stale, or the pages
    are too many, the emptiest are folded into the next write.
    """

    def __init__(self, name: str) -> None:
        self._name, self._generation = name, 0
        self._pages: dict[int, _Page] = {}
        self._home = np.zeros(0, np.int64)  # each record's page, or -1
        self._changed = np.zeros(0, bool)

    @property
    def seal(self) -> list[Any]:
        """Stored beside the pages: their order, and a sum that tells an outdated one."""
        return [list(self._pages), sum(page.generation for page in self._pages.values())]

    def touch(self, records: Ints) -> None:
        self._reserve(records)
        self._changed[records] = True

    def _reserve(self, records: Ints) -> None:
        size = int(records.max(initial=-1)) + 1
        self._home, self._changed = grown(self._home, size, -1), grown(self._changed, size)

    def _evict(self, records: Ints) -> None:
        numbers, counts = np.unique(self._home[records], return_counts=True)
        for number, left in zip(numbers.tolist(), counts.tolist(), strict=True):
            if number >= 0:
                self._pages[number].live -= left
        self._home[records] = -1

    def _settle(self, number: int, generation: int, records: Ints) -> None:
        self._pages[number] = _Page(generation, records, len(records))
        self._home[records] = number

    def flush(self, pages: Pages, pack: Callable[[Ints], Snapshot], record_bytes: int) -> None:
        changed = np.flatnonzero(self._changed)
        if not len(changed):
            return
        self._changed[changed] = False
        self._evict(changed)
        per_page = max(int(0.9 * PAGE_BYTES) // record_bytes, 1)
        records = np.concatenate([changed, *self._fold(pages, len(changed), per_page)])
        self._generation += 1
        unused = (number for number in count() if number not in self._pages)
        for start in range(0, len(records), per_page):
            number, some = next(unused), records[start : start + per_page].copy()
            packed = pack(some)
            meta = packed.meta | {"generation": self._generation}
            data = snapshots.encode(Snapshot(meta, packed.arrays | {"records": some}))
            pages.write(f"{self._name}/{number}", data)
            self._settle(number, self._generation, some)

    def _fold(self, pages: Pages, changed: int, per_page: int) -> Iterator[Ints]:
        """Delete the pages that should go, and give the records that they still held."""
        live = changed + sum(page.live for page in self._pages.values())
        stale = sum(len(page.records) - page.live for page in self._pages.values())
        enough = 2 * live // per_page + SPARE_PAGES
        crowded = sum(page.live > 0 for page in self._pages.values()) > enough + SPARE_PAGES
        for number, page in sorted(self._pages.items(), key=lambda item: item[1].live):
            if page.live and 4 * stale <= live and not (crowded and len(self._pages) > enough):
                break
            stale -= len(page.records) - page.live
            del self._pages[number]
            pages.write(f"{self._name}/{number}", b"")
            if page.live:
                yield page.records[self._home[page.records] == number]

    def replay(self, pages: Pages, stored: Mapping[str, bytes], seal: Any) -> Iterator[Snapshot]:
        """The stored pages, oldest first and unpacked one at a time, each with its `records`."""
        for number in seal[0]:
            snapshot = pages.read(f"{self._name}/{number}", stored)
            records = snapshot.arrays["records"].copy()
            self._generation = snapshot.meta["generation"]
            self._reserve(records)
            self._evict(records)
            self._settle(number, self._generation, records)
            yield snapshot
        if self.seal != seal:
            raise SnapshotError(f"some of the stored state's {self._name} pages are out of date")
