"""The model as it was `horizon` rows ago, from a ring of copies of its served sections."""

from __future__ import annotations

from typing import Annotated

from .core import core_of, extent_of, row_of
from .jit import inlined
from .jit.lanes import Matrix, Vector
from .jit.state import Model, Optional, model_at, section, shared_floats, slot_floats
from .vectors import copy


class Past(Optional):
    ring: Annotated[Matrix, lambda plan: (int(plan.horizon) - 1, int(plan.served_size))]


past_of = section(Past, when=lambda plan: plan.horizon > 1)


@inlined
def _oldest(model: Model) -> Vector:
    return past_of(model).ring[int(core_of(model).learned) % (int(row_of(model).horizon) - 1)]


@inlined
def as_it_was(model: Model) -> Model:
    """The model that predicted the row whose target is due now. It is only to be read."""
    served = _oldest(model) + -int(extent_of(model).served_start)
    return model_at(shared_floats(model), slot_floats(model), served, model.width)


@inlined
def keep_copy(model: Model) -> None:
    """Call before a row changes anything, and once `as_it_was` has served it."""
    extent = extent_of(model)
    copy(slot_floats(model) + int(extent.served_start), _oldest(model), int(extent.served_size))
