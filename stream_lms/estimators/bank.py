"""Models of one kind over the same features: a matrix of state, with a slot for each."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from math import isnan, nan
from operator import itemgetter
from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..errors import LimitError, SnapshotError, UserError
from ..kernels.core import LARGEST
from ..kernels.driver import Output
from ..kernels.jit.state import DENSE_WIDTH, FIELDS, scalar_offsets
from ..kernels.layout import Fields, Layout, field_view, lay_out, rearrange, same_layout
from ..kernels.loop import ABSENT, BATCH, DENSE, Request, compiled_loop
from .frames import check_weights, checked, largest, number

__all__ = ["Bank", "Output"]

_REQUEST = struct.Struct(f"{len(Request)}q")
_RESERVE = 2**27  # floats
_SHARED = scalar_offsets(shared=True)


def _aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no block straddles two."""
    spare = np.zeros(size + 8)
    start = -_address(spare) % 64 // 8
    return spare[start : start + size]


def _address(array: Any) -> int:
    return 0 if array is None else int(array.ctypes.data)


class Bank:
    """Owns the memory that the driver works on, and is the only caller of the driver."""

    def __init__(self, settings: Mapping[str, float], max_features: int, remedy: str = "") -> None:
        self.max_features, self.remedy = max_features, remedy
        self.names: list[Hashable] = []
        self.positions: dict[Hashable, int] = {}
        self.layout: Layout = {}
        self.slots = 1
        self._rows: Floats = np.zeros((1, 0))
        self.configure(settings)

    @property
    def state(self) -> Floats:
        return self._rows[: self.slots]

    @property
    def wide(self) -> bool:
        return len(self.names) >= DENSE_WIDTH

    def configure(self, settings: Mapping[str, float]) -> None:
        """Take new settings, keeping what was learned."""
        self.settings = dict(settings)
        width = len(self.names) + 1
        layout, size, head, self._shared_size = lay_out(tuple(settings.items()), width)
        self._head = head.copy()
        if layout != self.layout:
            rows = _aligned_zeros(len(self._rows) * size).reshape(-1, size)
            rearrange(self.state, self.layout, rows[: self.slots], layout)
            self._rows, self.layout = rows, layout
        self._shared = _aligned_zeros(self._shared_size)
        self._shared_address, self._state_address = _address(self._shared), _address(self._rows)
        self._point()

    def _point(self) -> None:
        """Tell the driver where the state is now."""
        self._head[_SHARED["Extent.state_address"]] = self._state_address
        self._head[_SHARED["Extent.features"]] = len(self.names)
        self._shared[: len(self._head)] = self._head
        # What a dict of exactly the known features needs; made on first use, by `run_row`.
        self.shortcut: tuple[int, Any, Any, Any, int] = (-1, None, None, None, 0)

    def _open_shortcut(self) -> None:
        names = self.names
        read: Callable[[Any], Any] = lambda x: [x[name] for name in names]  # noqa: E731
        if len(names) > 1:
            read = itemgetter(*names)
        pack = struct.Struct(f"{len(names)}d").pack
        self.shortcut = len(names), read, pack, compiled_loop(), self._shared_address

    def add_features(self, names: Iterable[Hashable], missing: bool = False) -> None:
        """Append features that were 0 in every row so far, or `missing` from them."""
        new = [name for name in dict.fromkeys(names) if name not in self.positions]
        if not new:
            return
        before, after = len(self.names), len(self.names) + len(new)
        if after > self.max_features:
            raise LimitError(
                f"{after:,} features are more than max_features={self.max_features:,}: "
                f"raise it{self.remedy}"
            )
        if not self.wide and after >= DENSE_WIDTH:
            self._drop_origins()
        was_wide = self.wide
        self.positions.update(zip(new, range(before, after), strict=True))
        self.names += new
        has_room = was_wide and after < self.layout["Core.weights"][1][0]
        if has_room or same_layout(self.settings, before + 1, after + 1):
            self._point()
        else:
            self.configure(self.settings)
        if self.wide and not was_wide:
            self.field("Stamps.last_present")[:, : before + 1] = self.field("Core.age")[:, None]
        if missing:
            self.field("Core.gaps")[:, before + 1 : after + 1] = self.field("Core.age")[:, None]
            self.field("Core.awaited")[:] = self.field("Core.has_gaps")[:] = (
                self.field("Core.age") > 0
            )

    def drop_features(self) -> None:
        """Undo the first `add_features`."""
        self.names, self.positions = [], {}
        self.configure(self.settings)

    def _drop_origins(self) -> None:
        """A wide model skips absent features, so it cannot measure them from an origin."""
        origin = self.field("Core.origin")
        for key in self.layout.keys() & {"Core.weights", "Members.weights"}:
            weights = self.field(key)
            weights[..., 0] -= np.einsum("s...f,sf->s...", weights, origin)
        for key in self.layout.keys() & {"Core.mean", "Guard.previous", "Scales.centre"}:
            self.field(key)[:] += origin
        origin[:] = 0.0

    def add_slots(self, count: int) -> None:
        if self.slots + count > len(self._rows):
            needed, size = self.slots + count, self._rows.shape[1]
            # Untouched zeros take no memory, whereas a late move would hold the state twice.
            room = max(2 * needed, min(32 * needed, _RESERVE // size))
            rows = _aligned_zeros(room * size).reshape(room, size)
            rows[: self.slots] = self.state
            self._rows, self._state_address = rows, _address(rows)
            self._point()
        self.slots += count

    def clear(self, slots: Ints | Sequence[int] | int) -> None:
        self.state[slots] = 0.0

    def put(self, slots: Ints | slice, rows: Floats, layout: Mapping[str, Any]) -> None:
        """Overwrite slots with stored rows, which may be from before the model grew."""
        stored: Layout = {key: (at, tuple(shape)) for key, (at, shape) in layout.items()}
        if unknown := stored.keys() - FIELDS.keys():
            raise SnapshotError(f"the stored state has {min(unknown)!r}: upgrade stream-lms")
        try:
            if stored != self.layout:
                rows, narrow = np.zeros((len(rows), self._rows.shape[1])), rows
                rearrange(narrow, stored, rows, self.layout)
            self.state[slots] = np.where(np.isnan(rows), 0.0, rows)
        except (ValueError, IndexError) as error:
            raise SnapshotError(f"the stored state does not fit its layout: {error}") from None

    def field(self, key: str) -> Floats:
        """A view of one field, such as "Core.learned", with the slots on its first axis."""
        return field_view(self.state, self.layout, key)

    def section(self, declaration: type, slot: int) -> Any:
        """One slot's fields of a kernel section. Arrays keep their padding."""
        return Fields(lambda key: self.field(key)[slot : slot + 1], declaration.__name__)

    def run(
        self,
        X: Floats,
        y: Floats | None = None,
        w: Floats | float | None = None,
        slots: Ints | int | None = None,
        outputs: int = 1,
        names: Sequence[Hashable] | None = None,
    ) -> Floats:
        """Predict and then learn each row; return at least the first `outputs` of `Output`.

        X is read in place, by rows or by columns. Its columns are the bank's features unless
        `names` says otherwise. A row whose target is NaN is only predicted. A bad value leaves
        every slot as it was.
        """
        X, names = np.require(X, np.float64, "A"), self.names if names is None else names
        if X.ndim != 2 or X.shape[1] != len(names):
            raise UserError(f"X has shape {X.shape} for {len(names)} features")
        y, w = _per_row(y, len(X), "y"), _per_row(1.0 if w is None else w, len(X), "w")
        slot, backup = 0, None
        if isinstance(slots, np.ndarray):
            slots = _per_row(slots, len(X), "slots", np.int64)
            if len(X) and not 0 <= np.min(slots) <= np.max(slots) < self.slots:
                raise IndexError("no such slot")
            self.check(X, y, w, names)  # cheaper than a copy of every slot
        else:
            slot, slots = slots or 0, None
            backup = None if y is None else self.state[slot].copy()
        # Its own scratch space lets a batch run beside other threads' predictions.
        shared = _aligned_zeros(self._shared_size)
        shared[: len(self._head)] = self._head
        results, columns = _room_for(len(X), outputs), self._offsets(names, X.strides[1] // 8)
        weights, weight = (w, 1.0) if isinstance(w, np.ndarray) else (None, w)
        addresses = map(_address, (columns, y, weights, slots, results))
        request = _REQUEST.pack(
            len(X), DENSE, _address(X), X.strides[0] // 8, *addresses, results.shape[1]
        )
        if isnan(compiled_loop()(_address(shared), slot, BATCH, request, nan, weight)):
            if backup is not None:
                self.state[slot] = backup
            self.check(X, y, w, names)
            raise FloatingPointError("a prediction was not a number")
        return results

    def _offsets(self, names: Sequence[Hashable], stride: int) -> Ints | None:
        """Where each feature is within a row, unless they are side by side and in order."""
        if names == self.names:
            return None if stride == 1 else np.arange(len(names)) * stride
        offsets = {name: at * stride for at, name in enumerate(names)}
        return np.array([offsets.get(name, ABSENT) for name in self.names], dtype=np.int64)

    def run_row(self, slot: int, x: Mapping[Any, Any], y: float, w: float) -> float:
        """`run` for one dict. Unknown features are ignored, and `y` and `w` are already checked."""
        if self.shortcut[0] < 0 and not self.wide:
            self._open_shortcut()
        return _finite(compiled_loop()(self._shared_address, slot, len(x), self._pairs(x), y, w), x)

    def describe_row(self, slot: int, x: Mapping[Any, Any], outputs: int) -> Floats:
        """The first `outputs` of `Output` for one dict, which is not learned."""
        pairs, results = np.frombuffer(self._pairs(x)), _room_for(1, outputs)
        request = _REQUEST.pack(
            1, len(x), _address(pairs), 0, 0, 0, 0, 0, _address(results), results.size
        )
        _finite(compiled_loop()(self._shared_address, slot, BATCH, request, nan, 0.0), x)
        return results.ravel()

    def _pairs(self, x: Mapping[Any, Any]) -> bytes:
        places = map(self.positions.get, x, repeat(-1))
        try:
            return struct.pack(f"{2 * len(x)}d", *places, *x.values())
        except struct.error:
            return self._pairs(checked(x))

    @staticmethod
    def check(X: Floats, y: Any, w: Any, names: Sequence[Hashable]) -> None:
        """Raise an error that names the first bad value, if there is one."""
        if largest(X) > LARGEST:
            row, column = np.argwhere(np.abs(X) > LARGEST)[0]
            number(float(X[row, column]), f"in row {row}, feature", names[column])
        if y is not None and (rows := np.flatnonzero(np.abs(y) > LARGEST)).size:
            number(float(np.ravel(y)[rows[0]]), f"in row {rows[0]}, the target")
        check_weights(w)

    def __getstate__(self) -> dict[str, Any]:
        kept = ("max_features", "remedy", "settings", "names", "layout")
        return {name: getattr(self, name) for name in kept} | {"state": self.state}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        Bank.__init__(self, stored["settings"], stored["max_features"], stored["remedy"])
        self.fill(stored["names"], stored["state"], stored["layout"])

    def fill(self, names: Sequence[Hashable], state: Floats, layout: Mapping[str, Any]) -> None:
        """Make a new bank hold stored features and slots."""
        self.add_features(names)
        self.add_slots(len(state) - 1)
        self.put(slice(None), state, layout)


def _finite(prediction: float, x: Mapping[Any, Any]) -> float:
    if isnan(prediction):
        checked(x)
        raise FloatingPointError("a prediction was not a number")
    return prediction


def _room_for(rows: int, outputs: int) -> Floats:
    """The driver writes the prediction, or the interval too, or everything."""
    return np.empty((rows, outputs if outputs <= 1 else 3 if outputs <= 3 else len(Output)))


def _per_row(values: Any, rows: int, name: str, kind: type = np.float64) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    if values.shape != (rows,):
        raise UserError(f"{name} has shape {values.shape} for {rows} rows")
    return np.ascontiguousarray(values, dtype=kind)
