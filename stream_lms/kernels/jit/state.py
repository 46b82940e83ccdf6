"""A model's state: named fields in one row of floats.

Each kernel module declares the fields it keeps as a section:

    class Jumps:
        count: float
        largest: Vector                                    # an entry for each feature
        ring: Annotated[Vector, lambda plan: (64,)]        # or any other shape

    jumps_of = section(Jumps)

A kernel then reads and writes `jumps_of(model).largest[j]`. A new model, and a new feature's
entries, are all zeros. A `shared` section belongs to the bank, not to one model: its floats are
the settings of the same name, and its arrays are scratch space that keeps nothing between rows.
Predicting reads only `served` sections, so a copy of those can stand for the model as it was.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Protocol,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from .lanes import ADDRESS, I64, MATRIX_T, VECTOR_T, Matrix, Native, Vector, define, native

S = TypeVar("S")


class Model(Protocol):
    """One slot of a bank, as kernels see it."""

    @property
    def width(self) -> int:
        """Entries in use in each vector: the intercept's, then those of the block's features."""


class Optional:
    """Base of a section declared with `when`. Its arrays exist only while it is active."""

    if TYPE_CHECKING:
        active: bool


@dataclass(frozen=True)
class Plan:
    """What decides the shapes. Settings read as attributes, and are 0 unless given."""

    settings: Mapping[str, float]
    capacity: int  # the padded length of a vector over the block
    places: int  # and of one over the rest

    def __getattr__(self, name: str) -> float:
        if name.startswith("_") or name == "settings":
            raise AttributeError(name)
        return self.settings.get(name, 0.0)


@dataclass(frozen=True)
class Field:
    section: str
    name: str
    kind: Any  # float, Vector or Matrix
    shape: Callable[[Plan], tuple[int, ...]]
    shared: bool
    served: bool
    when: Callable[[Plan], object]


FIELDS: dict[str, Field] = {}
CONDITIONS: dict[str, Callable[[Plan], object]] = {}
_SHAPES: dict[Any, Callable[[Plan], tuple[int, ...]]] = {
    float: lambda plan: (),
    Vector: lambda plan: (plan.capacity,),
    Matrix: lambda plan: (plan.capacity, plan.capacity),
}
_MODEL = ir.LiteralStructType([ADDRESS, ADDRESS, ADDRESS, I64])  # as `model_at` takes them
MODEL_T = Native("Model", _MODEL)


def section(
    declaration: type[S],
    shared: bool = False,
    served: bool = False,
    when: Callable[[Plan], object] = lambda plan: True,
) -> Callable[[Model], S]:
    """Give every model the declared fields, and return the kernel function that reaches them."""
    title = declaration.__name__
    assert title not in CONDITIONS, f"two sections are called {title}"
    CONDITIONS[title] = when
    module = vars(sys.modules[declaration.__module__])  # which the shapes' lambdas must see
    for name, hint in get_type_hints(declaration, module, include_extras=True).items():
        kind, shape = get_args(hint) if get_origin(hint) is Annotated else (hint, _SHAPES[hint])
        FIELDS[f"{title}.{name}"] = Field(title, name, kind, shape, shared, served, when)

    def reach(model: Model) -> S:
        raise NotImplementedError

    define(reach, Native(title, _MODEL), (MODEL_T,), lambda builder, model: model)
    return reach


def table_keys() -> list[str]:
    """What the integers at the head of the shared floats mean, in order.

    Sorted, as are the scalars, so that cached machine code does not depend on import order.
    """
    arrays = sorted(key for key, field in FIELDS.items() if field.kind is not float)
    return [*sorted(CONDITIONS), *(key + part for key in arrays for part in ("", ".stride"))]


def scalar_offsets(shared: bool) -> dict[str, int]:
    """Scalars sit at fixed places: first in a slot, and after the table in the shared floats."""
    keys = [key for key, f in FIELDS.items() if f.kind is float and f.shared == shared]
    keys.sort(key=lambda key: (FIELDS[key].served, key))
    return {key: at for at, key in enumerate(keys, len(table_keys()) if shared else 0)}


def _constant(builder: Any, address: Any) -> Any:
    value = builder.load(address)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _look_up(builder: Any, model: Any, key: str) -> Any:
    table = builder.bitcast(builder.extract_value(model, 0), I64.as_pointer())
    return _constant(builder, builder.gep(table, [I64(table_keys().index(key))]))


def _address(builder: Any, model: Any, key: str) -> Any:
    field = FIELDS[key]
    if field.kind is float:
        offset = I64(scalar_offsets(field.shared)[key])
    else:
        offset = _look_up(builder, model, key)
    start = builder.extract_value(model, 0 if field.shared else 2 if field.served else 1)
    return builder.gep(start, [offset])


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = Native

    def generic_resolve(self, owner: Any, name: str) -> Any:
        if field := FIELDS.get(f"{owner.name}.{name}"):
            return {float: types.float64, Vector: VECTOR_T, Matrix: MATRIX_T}[field.kind]
        if owner == MODEL_T and name == "width":
            return types.int64
        return types.boolean if owner.name in CONDITIONS and name == "active" else None


def _get(context: Any, builder: Any, owner: Any, model: Any, name: str) -> Any:
    key = f"{owner.name}.{name}"
    if owner == MODEL_T:
        return builder.extract_value(model, 3)
    if key not in FIELDS:
        return builder.icmp_signed("!=", _look_up(builder, model, owner.name), I64(0))
    field, address = FIELDS[key], _address(builder, model, key)
    if field.kind is Matrix:
        stride = _look_up(builder, model, key + ".stride")
        return cgutils.make_anonymous_struct(builder, [address, stride])
    if field.kind is Vector:
        return address
    return _constant(builder, address) if field.shared else builder.load(address)


def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    key = f"{signature.args[0].name}.{name}"
    assert FIELDS[key].kind is float and not FIELDS[key].shared, f"{key} cannot be assigned"
    value = context.cast(builder, values[1], signature.args[1], types.float64)
    builder.store(value, _address(builder, values[0], key))


lower_getattr_generic(Native)(_get)
lower_setattr_generic(Native)(_set)


@native(
    MODEL_T, *[VECTOR_T] * 3, types.int64, emit=lambda b, *v: cgutils.make_anonymous_struct(b, v)
)
def model_at(shared: Vector, slot: Vector, served: Vector, width: int) -> Model:
    """`served` is the slot again, or where a copy of its served sections would start."""
    raise NotImplementedError


@native(VECTOR_T, MODEL_T, emit=lambda b, model: b.extract_value(model, 0))
def shared_floats(model: Model) -> Vector:
    raise NotImplementedError


@native(VECTOR_T, MODEL_T, emit=lambda b, model: b.extract_value(model, 1))
def slot_floats(model: Model) -> Vector:
    raise NotImplementedError
