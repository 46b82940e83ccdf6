"""Models of one kind over the same features: a matrix of state, with a slot for each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count, filterfalse
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...errors import LimitError, SnapshotError
from ...kernels.core import Memo
from ...kernels.inputs.sparse import FIRST_PLACE
from ...kernels.layout import RING, SERVED, Fields, Layout, arrange, capacity, field_view, rearrange
from ..terms.slot import drop_terms
from ..terms.table import check_tables
from . import format1
from .calls import Caller
from .memory import Memory, aligned_zeros
from .reordering import clear_places, move_by_name

_RESERVE = 2**27  # floats
_LARGEST_RING = 2**27


class Bank(Caller):
    """Owns the memory that the driver works on, and the position of each feature in it.

    The first features form a dense block, as wide as the rule can afford. Later ones, and those
    added as sparse, join the rest.
    """

    memo_size = int(Memo.SIZE)

    def __init__(self, settings: Mapping[str, float], max_features: int, remedy: str = "") -> None:
        self.max_features, self.remedy, self.settings = max_features, remedy, dict(settings)
        self.block: list[Hashable] = []
        self.rest: list[Hashable] = []  # by place; None where a place is free
        self.positions: dict[Hashable, int] = {}
        self.slots = 1
        self._free: list[int] = []  # a heap, so that a restore cannot change which is next
        self._hold(aligned_zeros(self._arranged(0, 0).slot_size)[None])

    @property
    def state(self) -> Floats:
        return self.memory.rows[: self.slots]

    @property
    def layout(self) -> Layout:
        return self.memory.arrangement.layout

    @property
    def names(self) -> list[Hashable]:
        """Every feature: the block's, then the rest's."""
        if not (free := set(self._free)):
            return self.block + self.rest
        return self.block + [name for place, name in enumerate(self.rest) if place not in free]

    @property
    def _widest(self) -> int:
        return int(self.settings["widest"])

    def _arranged(self, block: int, places: int) -> Any:
        return arrange(tuple(self.settings.items()), capacity(block + 1), capacity(places, 4))

    def _hold(self, rows: Floats) -> None:
        self._use(Memory(rows, self._arranged(len(self.block), len(self.rest)), self.block))

    def configure(self, settings: Mapping[str, float]) -> None:
        """Take new settings, keeping what was learned."""
        self.settings = dict(settings)
        self._make_room()

    def _make_room(self) -> None:
        rows, new = self.memory.rows, self._arranged(len(self.block), len(self.rest))
        if new.layout != self.layout:
            rows = aligned_zeros(len(rows) * new.slot_size).reshape(-1, new.slot_size)
            rearrange(self.state, self.layout, rows[: self.slots], new.layout)
        self._hold(rows)

    def _widths_after(self, dense: int, sparse: int) -> tuple[int, int]:
        joining = min(dense, max(self._widest - len(self.block), 0))
        places = max(dense - joining + sparse - len(self._free), 0)
        return len(self.block) + joining, len(self.rest) + places

    def size_after(self, dense: int = 0, sparse: int = 0) -> int:
        """The floats in one slot, were so many features added."""
        return int(self._arranged(*self._widths_after(dense, sparse)).slot_size)

    def add_features(
        self, names: Iterable[Hashable], missing: bool = False, sparse: bool = False
    ) -> None:
        """Append features that were 0 in every row so far, or `missing` from them."""
        new = [*filterfalse(self.positions.__contains__, dict.fromkeys(names))]
        # Least squares is limited by its block; sparse features cost it no more than other rules.
        total = len(self.block if self.remedy else self.positions) + len(new)
        if new and total > self.max_features and not (sparse and self.remedy):
            raise LimitError(
                f"{total:,} features are more than "
                f"max_features={self.max_features:,}: raise it{self.remedy}"
            )
        before = len(self.block)
        after = before if sparse else max(min(before + len(new), self._widest), before)
        if after > before:
            self._check_ring(after)
            self.positions.update(zip(new, range(before, after), strict=False))
            self.block = self.block + new[: after - before]
        joining, places = new[after - before :], len(self.rest)
        reused = min(len(self._free), len(joining))
        for name in joining[:reused]:
            place = heappop(self._free)
            self.rest[place], self.positions[name] = name, FIRST_PLACE + place
        self.rest += joining[reused:]
        self.positions.update(zip(joining[reused:], count(FIRST_PLACE + places)))
        if after > before or len(self.rest) > self.memory.places:
            self._make_room()
        if missing and after > before:
            self.field("Gaps.count")[:, before + 1 : after + 1] = self.field("Core.age")[:, None]
            self.field("Gaps.awaited")[:] = self.field("Core.age") > 0
        self._forget_names()

    def _check_ring(self, block: int) -> None:
        ring = self._arranged(block, 0).layout.get(RING)
        if ring and np.prod(ring[1]) > _LARGEST_RING:
            raise LimitError(
                f"horizon={self.settings['horizon']:,.0f} with {block:,} features needs over "
                f"{8 * _LARGEST_RING // 2**30} GB for one model: shorten the horizon"
            )

    def remove_features(self, names: Iterable[Hashable]) -> None:
        """Drop features, keeping the prediction at their means. The block closes its gaps."""
        gone = {name for name in names if name in self.positions}
        if any(self.positions[name] < FIRST_PLACE for name in gone):
            old = Bank(self.settings, len(self.positions))
            old.fill(self.describe() | {"layout": self.layout}, self.state)
            self.block = [name for name in self.block if name not in gone]
            self.positions = {k: at for k, at in self.positions.items() if at >= FIRST_PLACE}
            self.positions.update(zip(self.block, range(len(self.block)), strict=True))
            size = self._arranged(len(self.block), len(self.rest)).slot_size
            self._hold(aligned_zeros(self.slots * size).reshape(-1, size))
            self.take(old, slice(None), slice(None))
        places = [self.positions.pop(name) - FIRST_PLACE for name in gone if name in self.positions]
        for place in places:
            self.rest[place] = None
            heappush(self._free, place)
        clear_places(self.state, self.layout, places)
        self._forget_names()

    def take(self, other: Bank, theirs: Ints | slice, ours: Ints | slice) -> None:
        """Copy models from a bank of the same kind, matching features by name."""
        rows = other.state[theirs]
        into = np.zeros((len(rows), self.state.shape[1]))
        move_by_name(rows, other, into, self)
        is_alike = all(
            self.settings.get(k) == other.settings.get(k) for k in ("horizon", "max_terms")
        )
        if not (is_alike and self.block[: len(other.block)] == other.block):
            drop_terms(into, self.layout)
        self.state[ours] = into

    def add_slots(self, more: int) -> None:
        if self.slots + more > len(self.memory.rows):
            needed, size = self.slots + more, self.state.shape[1]
            # Untouched zeros take no memory, whereas a late move would hold the state twice.
            room = max(2 * needed, min(32 * needed, _RESERVE // size))
            rows = aligned_zeros(room * size).reshape(room, size)
            rows[: self.slots] = self.state
            self._hold(rows)
        self.slots += more

    def clear(self, slots: Ints | Sequence[int] | int) -> None:
        self.state[slots] = 0.0

    def forget_past(self, slot: int) -> None:
        """Make it as if the model had been as it is for the whole of its horizon."""
        if RING in self.layout:
            self.field(RING)[slot] = self.field(SERVED)[slot]

    def put(self, slots: Ints | slice, rows: Floats, layout: Mapping[str, Any]) -> None:
        """Overwrite slots with stored rows, which may be from before the model grew."""
        try:
            stored: Layout = {key: (at, tuple(shape)) for key, (at, shape) in layout.items()}
            if stored != self.layout:
                rows, given = np.zeros((len(rows), self.state.shape[1])), rows
                if format1.is_format_1(stored):
                    format1.migrate(given, stored, rows, self.layout, len(self.block))
                else:
                    rearrange(given, stored, rows, self.layout)
            check_tables(rows, self.layout)
            self.state[slots] = np.nan_to_num(rows, posinf=0.0, neginf=0.0)
        except (ValueError, IndexError, TypeError) as error:
            raise SnapshotError(f"the stored state does not fit its layout: {error}") from None

    def field(self, key: str) -> Floats:
        """A view of one field, such as "Core.learned", with the slots on its first axis."""
        return field_view(self.state, self.layout, key)

    def section(self, declaration: type, slot: int) -> Any:
        """One slot's fields of a kernel section. Arrays keep their padding."""
        return Fields(self.memory.rows[slot], self.layout, declaration.__name__)

    def describe(self) -> dict[str, Any]:
        """The features and their positions, as `fill` takes them."""
        return {
            "names": self.block + self.rest,
            "block": len(self.block),
            "free": sorted(self._free),
        }

    def fill(self, meta: Mapping[str, Any], state: Floats) -> None:
        """Make a new bank hold stored features and slots."""
        names = [hashable(name) for name in meta["names"]]
        width = meta.get("block", self._widest)
        self.block, self.rest, self._free = (
            names[:width],
            names[width:],
            sorted(meta.get("free", ())),
        )
        free = set(self._free)
        places = ((name, FIRST_PLACE + at) for at, name in enumerate(self.rest) if at not in free)
        self.positions = {name: at for at, name in enumerate(self.block)} | dict(places)
        if len(self.block) >= FIRST_PLACE or len(self.positions) + len(free) != len(names):
            raise SnapshotError("the stored model's features are damaged")
        self._make_room()
        self.add_slots(len(state) - 1)
        self.put(slice(None), state, meta["layout"])

    def __getstate__(self) -> dict[str, Any]:
        kept = ("max_features", "remedy", "settings", "layout", "state")
        return {name: getattr(self, name) for name in kept} | self.describe()

    def __setstate__(self, stored: dict[str, Any]) -> None:
        Bank.__init__(self, stored["settings"], stored["max_features"], stored["remedy"])
        self.fill(stored, stored["state"])


def hashable(stored: Any) -> Hashable:
    """A name as it was before it was stored, where tuples become lists."""
    return tuple(map(hashable, stored)) if isinstance(stored, list) else stored
