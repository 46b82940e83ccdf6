"""A model's state: named fields in one row of floats.

Each kernel module declares the fields it keeps as a section:

    class Guard:
        spikes: float
        reach: Vector                                      # an entry for each feature
        ring: Annotated[Vector, lambda plan: (64,)]        # or any other shape

    guard_of = section(Guard)

A kernel then reads and writes `guard_of(model).reach[j]`. A new model, and a new feature's
entries, are all zeros. A `shared` section belongs to the bank, not to one model: its floats are
the settings of the same name, and its arrays are scratch space that keeps nothing between rows.
"""

from __future__ import annotations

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

from .lanes import ADDRESS, I64, LANES, MATRIX_T, VECTOR_T, Matrix, Native, Vector, define, native

S = TypeVar("S")

# Past this width, rules see only the features that are present in the row.
DENSE_WIDTH = 1024
# Past this width, the gradient rules keep no matrices.
MATRIX_WIDTH = 72


class Model(Protocol):
    """One slot of a bank, as kernels see it."""

    @property
    def width(self) -> int:
        """Entries in use in each vector: the intercept's, then the features'."""


class Optional:
    """Base of a section declared with `when`. Its arrays exist only while it is active."""

    if TYPE_CHECKING:
        active: bool


@dataclass(frozen=True)
class Plan:
    """What decides the shapes. Settings read as attributes, and are 0 unless given."""

    settings: Mapping[str, float]
    width: int

    @property
    def capacity(self) -> int:
        """The padded length of a vector. It grows by steps, so that growth costs linear time."""
        step = max(LANES, 1 << max(self.width.bit_length() - 4, 0))
        return -(-self.width // step) * step

    @property
    def wide(self) -> bool:
        return self.width > DENSE_WIDTH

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
    when: Callable[[Plan], object]


FIELDS: dict[str, Field] = {}
CONDITIONS: dict[str, Callable[[Plan], object]] = {}
_SHAPES: dict[Any, Callable[[Plan], tuple[int, ...]]] = {
    float: lambda plan: (),
    Vector: lambda plan: (plan.capacity,),
    Matrix: lambda plan: (plan.capacity, plan.capacity),
}
_MODEL = ir.LiteralStructType([ADDRESS, ADDRESS, I64])  # shared floats, slot, width
MODEL_T = Native("Model", _MODEL)


def section(
    declaration: type[S], shared: bool = False, when: Callable[[Plan], object] = lambda plan: True
) -> Callable[[Model], S]:
    """Give every model the declared fields, and return the kernel function that reaches them."""
    title = declaration.__name__
    assert title not in CONDITIONS, f"two sections are called {title}"
    CONDITIONS[title] = when
    for name, hint in get_type_hints(declaration, include_extras=True).items():
        kind, shape = get_args(hint) if get_origin(hint) is Annotated else (hint, _SHAPES[hint])
        FIELDS[f"{title}.{name}"] = Field(title, name, kind, shape, shared, when)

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
    keys = (key for key, f in FIELDS.items() if f.kind is float and f.shared == shared)
    return {key: at for at, key in enumerate(sorted(keys), len(table_keys()) if shared else 0)}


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
    return builder.gep(builder.extract_value(model, 0 if field.shared else 1), [offset])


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
        return builder.extract_value(model, 2)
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
    MODEL_T, VECTOR_T, VECTOR_T, types.int64, emit=lambda b, *v: cgutils.make_anonymous_struct(b, v)
)
def model_at(shared: Vector, slot: Vector, width: int) -> Model:
    raise NotImplementedError


@native(VECTOR_T, MODEL_T, emit=lambda b, model: b.extract_value(model, 0))
def shared_floats(model: Model) -> Vector:
    raise NotImplementedError


@native(VECTOR_T, MODEL_T, emit=lambda b, model: b.extract_value(model, 1))
def slot_floats(model: Model) -> Vector:
    raise NotImplementedError
