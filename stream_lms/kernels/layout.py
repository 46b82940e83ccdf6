"""Where each declared field sits, for a given width and settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ..arrays import Floats
from . import loop  # noqa: F401  (declares every section)
from .jit.lanes import LANES
from .jit.state import CONDITIONS, FIELDS, Plan, scalar_offsets, table_keys

# The offset and shape of each field, by "Section.name". It is stored with the state.
Layout = dict[str, tuple[int, tuple[int, ...]]]


def _whole_blocks(floats: int) -> int:
    return floats + -floats % LANES


def _place(plan: Plan, shared: bool) -> tuple[Layout, int, int]:
    """The layout, where its per-feature fields start, and its size."""
    layout: Layout = {key: (at, ()) for key, at in scalar_offsets(shared).items()}
    end = vectors_start = _whole_blocks(max(at for at, _ in layout.values()) + 1)
    shapes = {
        key: field.shape(plan)
        for key, field in FIELDS.items()
        if field.shared == shared and field.kind is not float and field.when(plan)
    }
    for per_feature, key in sorted((shape[-1] == plan.capacity, k) for k, shape in shapes.items()):
        layout[key] = end, shapes[key]
        end += _whole_blocks(prod(shapes[key]))
        if not per_feature:
            vectors_start = end
    return layout, vectors_start, end


@lru_cache(maxsize=64)
def lay_out(items: tuple[tuple[str, float], ...], width: int) -> tuple[Layout, int, Floats, int]:
    """A slot's layout and size; the head of the shared floats, and their size with scratch.

    `items` are the settings. The results are shared between callers, who must not change them.
    """
    settings = dict(items)
    plan = Plan(settings, width)
    layout, vectors_start, slot_size = _place(plan, shared=False)
    extent = {"slot_size": slot_size, "vectors_start": vectors_start, "capacity": plan.capacity}
    plan = Plan({**settings, **extent, "wide": plan.wide}, width)
    shared_layout, _, shared_size = _place(plan, shared=True)
    table = {title: int(bool(when(plan))) for title, when in CONDITIONS.items()}
    for key, (at, shape) in (layout | shared_layout).items():
        table[key], table[key + ".stride"] = at, prod(shape[1:])
    words = np.array([table.get(key, 0) for key in table_keys()], dtype=np.int64)
    values = [plan.settings.get(FIELDS[key].name, 0.0) for key in scalar_offsets(shared=True)]
    return layout, slot_size, np.concatenate([words.view(np.float64), values]), shared_size


def same_layout(settings: Mapping[str, float], width: int, other_width: int) -> bool:
    one, other = Plan(settings, width), Plan(settings, other_width)
    return (one.capacity, one.wide) == (other.capacity, other.wide) and all(
        bool(when(one)) == bool(when(other)) for when in CONDITIONS.values()
    )


def field_view(rows: Floats, layout: Layout, key: str) -> Floats:
    """One field of some slots, as a view with the slots on its first axis."""
    at, shape = layout[key]
    return rows[:, at : at + prod(shape)].reshape(len(rows), *shape)


def rearrange(rows: Floats, old: Layout, into: Floats, new: Layout) -> None:
    """Copy slots into zeroed ones of another layout, field by field."""
    kept = old.keys() & new.keys()
    scalars = [key for key in kept if not new[key][1]]
    for start in range(0, len(rows), 1024):  # fancy indexing makes a copy
        some = slice(start, start + 1024)
        into[some, [new[key][0] for key in scalars]] = rows[some, [old[key][0] for key in scalars]]
    for key in kept.difference(scalars):
        source, destination = field_view(rows, old, key), field_view(into, new, key)
        overlap = tuple(slice(size) for size in map(min, source.shape, destination.shape))
        destination[overlap] = source[overlap]


class Fields:
    """One section of one slot, for Python: floats, and NumPy views that can be written."""

    def __init__(self, view: Callable[[str], Floats], title: str) -> None:
        self.__dict__.update(_view=view, _title=title)

    def __getattr__(self, name: str) -> Any:
        value = self._view(f"{self._title}.{name}")[0]
        return value if value.ndim else float(value)

    def __setattr__(self, name: str, value: Any) -> None:
        self._view(f"{self._title}.{name}")[0] = value
