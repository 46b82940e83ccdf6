"""Wide models: the rules run on a small copy that holds only the row's non-zero features."""

from __future__ import annotations

from typing import Annotated

from .core import core_of, extent_of, row_of
from .jit import kernel
from .jit.lanes import LANES, Vector, blocks, larger
from .jit.state import Model, model_at, section, shared_floats, slot_floats


class Present:
    entries: Vector  # which entry of the whole model each gathered one is
    values: Vector
    spare: Annotated[Vector, lambda plan: (int(plan.slot_size),)]


class Stamps:
    last_present: Vector


present_of = section(Present, shared=True, when=lambda plan: plan.wide)
stamps_of = section(Stamps, when=lambda plan: plan.wide)


@kernel
def list_dense(whole: Model, values: Vector) -> int:
    """List the features whose value is not 0. Returns their number plus one, for the intercept."""
    present, width = present_of(whole), 1
    for i in range(1, whole.width):
        present.entries[width], present.values[width - 1] = i, values[i - 1]
        width += values[i - 1] != 0.0
    return width


@kernel
def list_pairs(whole: Model, pairs: Vector, count: int) -> int:
    """`list_dense` for pairs. They are sorted, so that their order cannot change a sum."""
    entries, values, kept = present_of(whole).entries + 1, present_of(whole).values, 0
    for i in range(count):
        if pairs[i] >= 0.0 and pairs[count + i] != 0.0:
            entries[kept], values[kept] = pairs[i] + 1.0, pairs[count + i]
            kept += 1
    gap = kept
    while gap > 1:  # Shell sort: in place, and no array for numba's own sort to work on
        gap = 1 if gap < 5 else (5 * gap - 1) // 11
        for i in range(gap, kept):
            entry, value, at = entries[i], values[i], i
            while at >= gap and entries[at - gap] > entry:
                entries[at], values[at] = entries[at - gap], values[at - gap]
                at -= gap
            entries[at], values[at] = entry, value
    return kept + 1


@kernel
def gather(whole: Model, width: int) -> Model:
    """A model that holds a copy of the listed features' state."""
    present, extent, slot = present_of(whole), extent_of(whole), slot_floats(whole)
    spare = present.spare
    start = int(extent.vectors_start)
    for j in blocks(start):
        spare[j] = slot[j]
    for at in range(start, int(extent.slot_size), int(extent.capacity)):
        for i in range(width):
            spare[at + i] = slot[at + int(present.entries[i])]
        for i in range(width, width + -width % LANES):
            spare[at + i] = 0.0
    part = model_at(shared_floats(whole), spare, width)
    core, last_present = core_of(part), stamps_of(part).last_present
    for i in range(width):
        absence = core.age - last_present[i]
        row_of(part).absence[i] = absence
        if absence > 0.0:  # the rows in between were zeros
            core.mean[i] *= 1.0 - absence / larger(core.age - core.gaps[i], absence)
    return part


@kernel
def scatter(whole: Model, part: Model) -> None:
    """Write back what `gather` copied."""
    entries, extent = present_of(whole).entries, extent_of(whole)
    slot, spare, start = slot_floats(whole), slot_floats(part), int(extent.vectors_start)
    for i in range(part.width):
        stamps_of(part).last_present[i] = core_of(part).age
    for j in blocks(start):
        slot[j] = spare[j]
    for at in range(start, int(extent.slot_size), int(extent.capacity)):
        for i in range(part.width):
            slot[at + int(entries[i])] = spare[at + i]
