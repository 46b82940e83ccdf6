"""Wide models: the rules run on a small copy that holds only the row's non-zero features."""

from __future__ import annotations

from typing import Annotated

from .calls import integer
from .compiling import kernel
from .core import core_of, extent_of, row_of
from .lanes import LANES, Vector, blocks
from .state import Model, model_at, section, shared_floats, slot_floats


class Present:
    entries: Vector  # which entry of the whole model each gathered one is
    values: Vector
    spare: Annotated[Vector, lambda plan: (int(plan.slot_size),)]


class Stamps:
    last_present: Vector


present_of = section(Present, shared=True, when=lambda plan: plan.wide)
stamps_of = section(Stamps, when=lambda plan: plan.wide)


@kernel
def gather(whole: Model, values: Vector, features: Vector, count: int) -> Model:
    """Copy the state of each feature whose value is not 0.

    A negative `count` means that `values` has every feature; otherwise `features` numbers them.
    """
    present, extent, slot = present_of(whole), extent_of(whole), slot_floats(whole)
    spare, width = present.spare, 1
    for i in range(whole.width - 1 if count < 0 else count):
        if values[i] != 0.0:
            present.entries[width] = 1 + (i if count < 0 else integer(features, i))
            present.values[width - 1] = values[i]
            width += 1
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
            core.mean[i] *= 1.0 - absence / (core.age - core.gaps[i])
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
