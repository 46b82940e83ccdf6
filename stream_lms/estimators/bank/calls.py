"""The only caller of the driver. The kernels check no bounds, so what they get is checked here."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from math import hypot, isnan, nan
from operator import itemgetter
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...errors import UserError
from ...kernels.core import LARGEST, Memo
from ...kernels.layout import field_view
from ...kernels.loop import BATCH, Request, compiled_loop
from ...kernels.prediction import Output
from ..frames import check_weights, checked, largest, number
from ..terms.slot import SlotTerms
from .memory import Memory, address_of

SparseRows = tuple[Ints, Ints, Floats]  # where each row's pairs start, their positions and values
_REQUEST = struct.Struct(f"{len(Request)}q")
_SMALL = 20_000  # floats that are copied in the time that NumPy takes to begin a check
_NO_SHORTCUT = -1, None, None, None, 0, None


def packed(positions: Sequence[int], values: Iterable[float]) -> bytes:
    """One row as the driver takes it: the positions of some features, and then their values."""
    return _packer(len(positions), "q")(*positions) + _packer(len(positions), "d")(*values)


@lru_cache(maxsize=1024)
def _packer(count: int, kind: str) -> Callable[..., bytes]:
    return struct.Struct(f"{count}{kind}").pack


class Caller:
    """The part of `Bank` that runs rows."""

    memory: Memory
    positions: dict[Hashable, int]
    settings: dict[str, float]
    slots: int

    @property
    def names(self) -> list[Hashable]:
        raise NotImplementedError

    def _use(self, memory: Memory) -> None:
        self.memory = memory
        self._forget_names()
        # What a dict of exactly the block's features needs; made on first use, by `pairs_of`.
        self.shortcut: tuple[int, Any, Any, Any, int, Any] = _NO_SHORTCUT

    def _forget_names(self) -> None:
        self._last_names: tuple[list[Hashable], tuple[bytes, bool]] = [], (b"", True)

    def _open_shortcut(self) -> None:
        memory = self.memory
        names = memory.block
        read: Callable[[Any], Any] = lambda x: [x[name] for name in names]  # noqa: E731
        if len(names) > 1:
            read = itemgetter(*names)
        pack = _packer(len(names), "d")
        self.shortcut = len(names), read, pack, compiled_loop(), memory.address, memory

    def run(
        self,
        X: Floats,
        y: Floats | None = None,
        w: Floats | float | None = None,
        slots: Ints | int | None = None,
        outputs: int = 1,
        names: Sequence[Hashable] | None = None,
        sparse: SparseRows | None = None,
        memos: Floats | None = None,
        tickets: Ints | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> Floats:
        """Predict and then learn each row; return at least the first `outputs` of `Output`.

        X is read in place, by rows or by columns. Its columns are the bank's features unless
        `names` says otherwise, and `sparse` adds more. A row whose target is NaN is only predicted,
        and fills in the line of `memos` that its ticket names, for its label to be judged by. A bad
        value leaves every slot as it was. `on_start` is called just before the GIL is released.
        """
        memory, names = self.memory, self.names if names is None else names
        X = np.require(X, np.float64, "A")
        if X.ndim != 2 or X.shape[1] != len(names):
            raise UserError(f"X has shape {X.shape} for {len(names)} features")
        rows, (stride, column_stride) = len(X), (step // 8 for step in X.strides)
        y, w = _per_row(y, rows, "y"), 1.0 if w is None else w
        weights, weight = (_per_row(w, rows, "w"), 1.0) if np.ndim(w) else (None, float(w))
        slot, each_slot = (0, slots) if isinstance(slots, np.ndarray) else (int(slots or 0), None)
        each_slot = _within(_per_row(each_slot, rows, "slots", np.int64), 0, self._slots_in(memory))
        if not 0 <= slot < self._slots_in(memory):
            raise IndexError(f"there is no slot {slot}")
        pairs = _checked_pairs(sparse, rows)
        tickets = _checked_tickets(tickets, memos, rows)
        is_in_order = sparse is None and column_stride == 1 and names == memory.block
        positions = None
        if not is_in_order:  # one more, because an empty array's address may be 0
            positions = np.frombuffer(self._positions_of(names)[0] + bytes(8), np.int64)

        backup = None
        if y is not None and each_slot is None and memory.rows.shape[1] < max(X.size, _SMALL):
            backup = memory.rows[slot].copy()  # cheaper than a look at every value
        elif y is not None:
            self.check_rows(X, y, w, names, pairs[2])
        # Its own scratch space lets a batch run beside other threads' predictions.
        shared = memory.new_shared()
        results = np.empty((rows, _written(outputs or int(tickets is not None))))
        arrays = positions, *pairs, y, weights, each_slot, tickets, memos, results
        shape = rows, address_of(X), stride, column_stride, len(names)
        request = _REQUEST.pack(*shape, *map(address_of, arrays), results.shape[1])
        loop, address = compiled_loop(), address_of(shared)
        on_start()
        while isnan(loop(address, slot, BATCH, request, nan, weight)):
            stopped_at = int(memory.scratch(shared, "Staging.stopped_at")[0])
            if self._search_if_asked(memory, slot if each_slot is None else each_slot[stopped_at]):
                continue
            if backup is not None:
                memory.rows[slot] = backup
            self.check_rows(X, y, w, names, pairs[2])
            raise FloatingPointError("a prediction was not a number")
        return results

    def terms_in(self, slot: int, memory: Memory | None = None) -> SlotTerms:
        memory = memory or self.memory
        layout = memory.arrangement.layout
        return SlotTerms(memory.rows[slot], layout, self.settings, len(memory.block))

    def _search_if_asked(self, memory: Memory, slot: int) -> bool:
        next_search = field_view(memory.rows, memory.arrangement.layout, "History.next_search")
        if asked := bool(self.settings.get("max_terms") and next_search[slot] < 0.0):
            self.terms_in(slot, memory).renew()
        return asked

    def term_columns(self, slot: int, x: Mapping[Any, Any]) -> Floats:
        """The columns that the model's terms give for a row, as the kernel scales them."""
        memory = self.memory
        shared = memory.new_shared()
        compiled_loop()(address_of(shared), slot, len(x), self.pairs_of(x)[0], nan, 0.0)
        return memory.scratch(shared, "TermWork.z")

    def _slots_in(self, memory: Memory) -> int:
        return min(self.slots, len(memory.rows))

    def _positions_of(self, names: Iterable[Hashable]) -> tuple[bytes, bool]:
        """As int64, and whether all are known. A row that was predicted is often learned next."""
        listed, (last, found) = [*names], self._last_names
        if listed != last:
            positions = [*map(self.positions.get, listed, repeat(-1))]
            found = _packer(len(listed), "q")(*positions), -1 not in positions
            self._last_names = listed, found
        return found

    def pairs_of(self, x: Mapping[Any, Any]) -> tuple[bytes, bool]:
        """A dict as `run_pairs` takes it, and whether all its features are known."""
        if self.shortcut[0] < 0:
            self._open_shortcut()
        values = x.values()
        try:
            is_plain = hypot(*values) <= LARGEST  # which is quick to tell
        except (TypeError, OverflowError):
            is_plain = False
        positions, are_known = self._positions_of(x)
        pack = _packer(len(values), "d")
        return positions + pack(*values if is_plain else checked(x).values()), are_known

    def run_row(self, slot: int, x: Mapping[Any, Any], y: float, w: float) -> float:
        """`run` for one dict. Unknown features are ignored, and `y` and `w` are already checked."""
        return self.run_pairs(slot, self.pairs_of(x)[0], y, w)

    def run_pairs(self, slot: int, pairs: bytes, y: float, w: float) -> float:
        """`run` for one row that `packed` made."""
        memory = self.memory
        prediction = compiled_loop()(memory.address, slot, len(pairs) // 16, pairs, y, w)
        if prediction != prediction:
            if not isnan(y) and self._search_if_asked(memory, slot):
                return self.run_pairs(slot, pairs, y, w)
            self.check_targets(y)
            raise FloatingPointError("a prediction was not a number")
        return prediction

    def describe_pairs(self, slot: int, pairs: bytes, outputs: int) -> Sequence[float]:
        """At least the first `outputs` of `Output` for one such row, which is not learned."""
        count, memory = len(pairs) // 16, self.memory
        # Unlike NumPy's, these arrays give their address in less time than a row takes.
        row, results = array("d", pairs + bytes(8)), array("d", bytes(8 * _written(outputs)))
        start = row.buffer_info()[0]
        shape = 1, start + 8 * count, 0, 1, count, start
        request = _REQUEST.pack(*shape, *[0] * 8, *results.buffer_info())
        if isnan(compiled_loop()(memory.address, slot, BATCH, request, nan, 0.0)):
            raise FloatingPointError("a prediction was not a number")
        return results

    def check_targets(self, y: Floats | float) -> None:
        low, high = self.settings["lowest_target"], self.settings["highest_target"]
        is_wrong = (y < low) | (y > high)
        if is_wrong is not False and (rows := np.flatnonzero(is_wrong)).size:
            role = f"in row {rows[0]}, the target" if np.ndim(y) else "the target"
            value = number(float(np.ravel(y)[rows[0]]), role)
            allowed = "0 or more" if high > 1 else "from 0 to 1"
            raise UserError(f"{role} must be {allowed} for this loss, not {value!r}")

    @staticmethod
    def check(X: Floats, y: Any, w: Any, names: Sequence[Hashable]) -> None:
        """Raise an error that names the first value that no model takes, if there is one."""
        if largest(X) > LARGEST:
            row, column = np.argwhere(np.abs(X) > LARGEST)[0]
            number(float(X[row, column]), f"in row {row}, feature", names[column])
        if y is not None and (rows := np.flatnonzero(np.abs(y) > LARGEST)).size:
            number(float(np.ravel(y)[rows[0]]), f"in row {rows[0]}, the target")
        check_weights(w)

    def check_rows(
        self, X: Floats, y: Any, w: Any, names: Sequence[Hashable], sparse_values: Floats | None
    ) -> None:
        """`check`, and what only this bank's loss refuses."""
        self.check(X, y, w, names)
        if sparse_values is not None:
            number(largest(sparse_values), "the size of a sparse value")
        if y is not None:
            self.check_targets(y)


def _written(outputs: int) -> int:
    """The driver writes the prediction, or the interval too, or everything."""
    return outputs if outputs <= 1 else 3 if outputs <= 3 else len(Output)


def _per_row(values: Any, rows: int, name: str, kind: type = np.float64) -> Any:
    if values is None:
        return None
    if np.shape(values) != (rows,):
        raise UserError(f"{name} has shape {np.shape(values)} for {rows} rows")
    column: Any = np.ascontiguousarray(values, kind)
    return column if column.flags.aligned else column.copy()


def _within(indices: Any, low: int, high: int) -> Any:
    if indices is not None and len(indices) and not low <= indices.min() <= indices.max() < high:
        raise IndexError(f"an index is not between {low} and {high - 1}")
    return indices


def _checked_pairs(sparse: SparseRows | None, rows: int) -> tuple[Any, Any, Any]:
    if sparse is None:
        return None, None, None
    positions = _per_row(sparse[1], len(sparse[2]), "the sparse positions", np.int64)
    starts = _per_row(sparse[0], rows + 1, "the sparse starts", np.int64)
    values = _per_row(sparse[2], len(positions), "the sparse values")
    return _within(starts, 0, len(positions) + 1), positions, values


def _checked_tickets(tickets: Ints | None, memos: Any, rows: int) -> Any:
    if tickets is None:
        return None
    if memos.dtype != np.float64 or memos.shape[1:] != (Memo.SIZE,) or not memos.flags.carray:
        raise UserError(f"memos must be a writable matrix of floats with {Memo.SIZE:d} columns")
    return _within(_per_row(tickets, rows, "tickets", np.int64), -1, len(memos))
