"""Where each declared field sits, for given widths and settings."""

from __future__ import annotations

from dataclasses import dataclass, replace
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
RING, SERVED = "Past.ring", "served"  # the second is no field, but the span that the ring copies


@dataclass(frozen=True)
class Arrangement:
    """Shared between callers, who must not change it."""

    layout: Layout
    slot_size: int
    head: Floats  # the start of the shared floats: a table of offsets, and the settings
    shared_size: int  # with the scratch space


def capacity(entries: int, steps: int = 8) -> int:
    """The padded length of a vector. It doubles in so many steps, so growth costs linear time."""
    step = max(LANES, (1 << entries.bit_length()) // (2 * steps))
    return -(-entries // step) * step


def _whole_blocks(floats: int) -> int:
    return floats + -floats % LANES


def _place(plan: Plan, shared: bool) -> tuple[Layout, int]:
    """Scalars come first and then arrays, with the served fields together in the middle."""
    layout: Layout = {key: (at, ()) for key, at in scalar_offsets(shared).items()}
    end = _whole_blocks(max(at for at, _ in layout.values()) + 1)
    start = min((at for key, (at, _) in layout.items() if FIELDS[key].served), default=0)
    for served in (True, False):
        for key, field in sorted(FIELDS.items()):
            if (
                (field.shared, field.served) == (shared, served)
                and key not in layout
                and field.when(plan)
            ):
                layout[key] = end, field.shape(plan)
                end += _whole_blocks(prod(layout[key][1]))
        if served and not shared:
            layout[SERVED] = start - start % LANES, (end - start + start % LANES,)
            plan = replace(plan, settings={**plan.settings, "served_size": layout[SERVED][1][0]})
    return layout, end


@lru_cache(maxsize=64)
def arrange(settings: tuple[tuple[str, float], ...], block: int, places: int) -> Arrangement:
    """`block` and `places` are capacities."""
    plan = Plan(dict(settings), block, places)
    (layout, slot_size), (shared_layout, shared_size) = _place(plan, False), _place(plan, True)
    start, (size,) = layout[SERVED]
    extent = {"slot_size": slot_size, "served_start": start, "served_size": size, "places": places}
    table = {title: int(bool(when(plan))) for title, when in CONDITIONS.items()}
    for key, (at, shape) in (layout | shared_layout).items():
        table[key], table[key + ".stride"] = at, prod(shape[1:])
    words = np.array([table.get(key, 0) for key in table_keys()], dtype=np.int64)
    known = {**plan.settings, **extent}
    values = [known.get(FIELDS[key].name, 0.0) for key in scalar_offsets(shared=True)]
    return Arrangement(
        layout, slot_size, np.concatenate([words.view(np.float64), values]), shared_size
    )


def field_view(rows: Floats, layout: Layout, key: str) -> Floats:
    """One field of some slots, as a view with the slots on its first axes."""
    at, shape = layout[key]
    return rows[..., at : at + prod(shape)].reshape((*rows.shape[:-1], *shape))


def past_view(rows: Floats, layout: Layout) -> tuple[Floats, Layout]:
    """The ring's copies as slots of their own, and their layout."""
    start, (size,) = layout[SERVED]
    served = {
        key: (at - start, shape)
        for key, (at, shape) in layout.items()
        if start <= at < start + size and key != SERVED and 0 not in shape
    }
    return field_view(rows, layout, RING), served


def rearrange(rows: Floats, old: Layout, into: Floats, new: Layout) -> None:
    """Copy slots into zeroed ones of another layout. Fields that it does not have are dropped."""
    for key in old.keys() & new.keys() - {RING, SERVED}:
        source, destination = field_view(rows, old, key), field_view(into, new, key)
        overlap = tuple(slice(size) for size in map(min, source.shape, destination.shape))
        destination[overlap] = source[overlap]
    if RING in new and RING in old and old[RING][1][0] == new[RING][1][0]:
        rearrange(*past_view(rows, old), *past_view(into, new))
    elif RING in new:  # the model has no past for this horizon but its present
        field_view(into, new, RING)[:] = field_view(into, new, SERVED)[..., None, :]


class Fields:
    """One section of one slot, for Python: floats, and NumPy views that can be written."""

    def __init__(self, slot: Floats, layout: Layout, title: str) -> None:
        self.__dict__.update(_slot=slot, _layout=layout, _prefix=title + ".")

    def __getattr__(self, name: str) -> Any:
        at, shape = self._layout[self._prefix + name]
        return self._slot[at : at + prod(shape)].reshape(shape) if shape else self._slot.item(at)

    def __setattr__(self, name: str, value: Any) -> None:
        field_view(self._slot, self._layout, self._prefix + name)[...] = value
