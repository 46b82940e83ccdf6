"""Four floats at a time, for kernels.

A `Vector` indexed by an int is one float, and indexed by a block is four `Lanes`:

    for j in blocks(width):
        weights[j] += gain * x[j]

Explicit lanes are fast at ten features, where an auto-vectorised loop is all prologue, and they
fix the order of every sum, so results do not depend on the processor. Vectors are padded with
zeros to a whole block. Nothing checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar, final, overload

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import models, register_model

from .compiling import F

LANES = 4


@final
class Block:
    """The position of four neighbouring entries."""


class Mask(Protocol):
    """Four truth values."""

    def __and__(self, other: Mask) -> Mask: ...
    def __or__(self, other: Mask) -> Mask: ...


class Lanes(Protocol):
    """Four floats. A plain number in an expression stands for four of itself."""

    def __add__(self, other: Lanes | float) -> Lanes: ...
    def __radd__(self, other: float) -> Lanes: ...
    def __sub__(self, other: Lanes | float) -> Lanes: ...
    def __rsub__(self, other: float) -> Lanes: ...
    def __mul__(self, other: Lanes | float) -> Lanes: ...
    def __rmul__(self, other: float) -> Lanes: ...
    def __truediv__(self, other: Lanes | float) -> Lanes: ...
    def __rtruediv__(self, other: float) -> Lanes: ...
    def __neg__(self) -> Lanes: ...
    def __abs__(self) -> Lanes: ...
    def __lanes__(self) -> None: ...  # keeps a float from passing for lanes
    def __lt__(self, other: Lanes | float) -> Mask: ...
    def __le__(self, other: Lanes | float) -> Mask: ...
    def __gt__(self, other: Lanes | float) -> Mask: ...
    def __ge__(self, other: Lanes | float) -> Mask: ...


class Vector(Protocol):
    """The address of some floats. `vector + n` starts n entries later."""

    @overload
    def __getitem__(self, at: int) -> float: ...
    @overload
    def __getitem__(self, at: Block) -> Lanes: ...
    def __setitem__(self, at: int | Block, value: Lanes | float) -> None: ...
    def __add__(self, entries: int) -> Vector: ...


class Matrix(Protocol):
    """Equally long vectors, one after another."""

    def __getitem__(self, row: int) -> Vector: ...


Number = TypeVar("Number", float, Lanes)

F64, I64, I32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
ADDRESS = F64.as_pointer()
_WIDE, _BITS = ir.VectorType(F64, LANES), ir.VectorType(ir.IntType(1), LANES)


class Native(types.Type):  # type: ignore[misc]
    """A numba type that is one LLVM value."""

    def __init__(self, name: str, llvm: ir.Type) -> None:
        super().__init__(name)
        _LLVM[name] = llvm


class _Blocks(types.SimpleIteratorType):  # type: ignore[misc]
    pass


_LLVM: dict[str, ir.Type] = {"Blocks": ir.LiteralStructType([I64.as_pointer(), I64])}
register_model(Native)(lambda owner, kind: models.PrimitiveModel(owner, kind, _LLVM[kind.name]))
register_model(_Blocks)(lambda owner, kind: models.PrimitiveModel(owner, kind, _LLVM[kind.name]))
LANES_T, MASK_T = Native("Lanes", _WIDE), Native("Mask", _BITS)
BLOCK_T, VECTOR_T = Native("Block", I64), Native("Vector", ADDRESS)
MATRIX_T = Native("Matrix", ir.LiteralStructType([ADDRESS, I64]))
_BLOCKS_T = _Blocks("Blocks", BLOCK_T)
_REAL, _INT = types.float64, types.int64
_CASES: dict[Any, list[Any]] = {}


def _accepts(wanted: Any, given: Any) -> bool:
    plain = {_REAL: (types.Number, types.Boolean), _INT: (types.Integer,)}
    return wanted == given or isinstance(given, plain.get(wanted, ()))


def define(function: Any, result: Any, arguments: tuple[Any, ...], emit: Any) -> None:
    """Teach numba that `function(*arguments)` is the instructions `emit(builder, *values)`."""
    if function not in _CASES:
        cases = _CASES[function] = []

        class Template(AbstractTemplate):  # type: ignore[misc]
            key = function

            def generic(self, given: tuple[Any, ...], keywords: Any) -> Any:
                fitting = (
                    case
                    for case in cases
                    if len(case.args) == len(given) and all(map(_accepts, case.args, given))
                )
                return next(fitting, None)

        infer_global(function, types.Function(Template))

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result is types.none else value

    _CASES[function].append(signature(result, *arguments))
    lower_builtin(function, *arguments)(lower)


def native(result: Any, *arguments: Any, emit: Callable[..., Any]) -> Callable[[F], F]:
    """`define`, as a decorator for a function that exists only in compiled code."""

    def declare(function: F) -> F:
        define(function, result, arguments, emit)
        return function

    return declare


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a C function."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(I32, LANES), order))


def _widen(builder: Any, value: Any) -> Any:
    if value.type != F64:
        return value
    return _shuffle(builder, builder.insert_element(_WIDE(ir.Undefined), value, I32(0)), [0] * 4)


def _lanewise(function: Any, result: Any, emit: Any, plain_too: bool = False) -> None:
    for pair in ((LANES_T, LANES_T), (LANES_T, _REAL), (_REAL, LANES_T)):
        define(function, result, pair, lambda b, *values: emit(b, *(_widen(b, v) for v in values)))
    if plain_too:
        define(function, _REAL, (_REAL, _REAL), emit)


def _block_address(builder: Any, vector: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(vector, [at]), _WIDE.as_pointer())


def _store(builder: Any, vector: Any, at: Any, value: Any) -> None:
    builder.store(_widen(builder, value), _block_address(builder, vector, at), align=8)


def _row(builder: Any, matrix: Any, row: Any) -> Any:
    start, stride = builder.extract_value(matrix, 0), builder.extract_value(matrix, 1)
    return builder.gep(start, [builder.mul(row, stride)])


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _lanewise(_function, LANES_T, getattr(ir.IRBuilder, _instruction))
for _name, _symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
    _lanewise(getattr(operator, _name), MASK_T, lambda b, x, y, s=_symbol: b.fcmp_ordered(s, x, y))
for _function in (operator.and_, operator.iand):
    define(_function, MASK_T, (MASK_T, MASK_T), ir.IRBuilder.and_)
for _function in (operator.or_, operator.ior):
    define(_function, MASK_T, (MASK_T, MASK_T), ir.IRBuilder.or_)
define(operator.neg, LANES_T, (LANES_T,), ir.IRBuilder.fneg)
define(abs, LANES_T, (LANES_T,), lambda b, x: call(b, "llvm.fabs.v4f64", _WIDE, x))
define(operator.add, VECTOR_T, (VECTOR_T, _INT), lambda b, v, n: b.gep(v, [n]))
define(operator.getitem, VECTOR_T, (MATRIX_T, _INT), _row)
define(operator.getitem, _REAL, (VECTOR_T, _INT), lambda b, v, i: b.load(b.gep(v, [i])))
define(
    operator.getitem,
    LANES_T,
    (VECTOR_T, BLOCK_T),
    lambda b, v, j: b.load(_block_address(b, v, j), align=8),
)
define(
    operator.setitem,
    types.none,
    (VECTOR_T, _INT, _REAL),
    lambda b, v, i, value: b.store(value, b.gep(v, [i])),
)
for _kind in (LANES_T, _REAL):
    define(operator.setitem, types.none, (VECTOR_T, BLOCK_T, _kind), _store)


def _count_blocks(builder: Any, stop: Any, start: Any = I64(0)) -> Any:  # noqa: B008
    position = cgutils.alloca_once_value(builder, builder.and_(start, I64(-LANES)))
    return cgutils.make_anonymous_struct(builder, [position, stop])


@native(_BLOCKS_T, _INT, emit=_count_blocks)
@native(_BLOCKS_T, _INT, _INT, emit=_count_blocks)
def blocks(stop: int, start: int = 0) -> Iterator[Block]:
    """The blocks that hold entries `start` to `stop - 1`."""
    raise NotImplementedError


def _next_block(context: Any, builder: Any, _: Any, values: Any, result: Any) -> None:
    position, stop = cgutils.unpack_tuple(builder, values[0], 2)
    at = builder.load(position)
    result.set_valid(builder.icmp_signed("<", at, stop))
    result.yield_(at)
    builder.store(builder.add(at, I64(LANES)), position)


lower_builtin("iternext", _Blocks)(iternext_impl(RefType.UNTRACKED)(_next_block))


@native(BLOCK_T, _INT, emit=lambda b, i: i)
def block_at(entry: int) -> Block:
    """The four entries from this one on."""
    raise NotImplementedError


@native(BLOCK_T, _INT, emit=lambda b, i: b.mul(i, I64(LANES)))
def nth(number: int) -> Block:
    """A block by its number, in a vector that holds lanes for each entry."""
    raise NotImplementedError


def _four(builder: Any, *values: Any) -> Any:
    result = _WIDE(None)
    for number, value in enumerate(values):
        result = builder.insert_element(result, value, I32(number))
    return result


@native(LANES_T, *[_REAL] * LANES, emit=_four)
def four(first: float, second: float, third: float, fourth: float) -> Lanes:
    raise NotImplementedError


@native(LANES_T, _REAL, emit=_widen)
def lanes(value: float) -> Lanes:
    """Four of the same value."""
    raise NotImplementedError


def _indices(builder: Any, at: Any) -> Any:
    return builder.fadd(_widen(builder, builder.sitofp(at, F64)), _WIDE([0.0, 1.0, 2.0, 3.0]))


@native(LANES_T, BLOCK_T, emit=_indices)
def indices(at: Block) -> Lanes:
    """The number of each entry in a block."""
    raise NotImplementedError


def _sum(builder: Any, value: Any) -> Any:
    for order in ([2, 3, 0, 1], [1, 0, 3, 2]):
        value = builder.fadd(value, _shuffle(builder, value, order))
    return builder.extract_element(value, I32(0))


@native(_REAL, LANES_T, emit=_sum)
def total(value: Lanes) -> float:
    """The sum of the lanes."""
    raise NotImplementedError


@native(_REAL, LANES_T, _INT, emit=ir.IRBuilder.extract_element)
def lane(value: Lanes, number: int) -> float:
    """One of the four, without a trip through memory."""
    raise NotImplementedError


def _bits(builder: Any, mask: Any) -> Any:
    return builder.bitcast(mask, ir.IntType(LANES))


@native(
    types.boolean, MASK_T, emit=lambda b, m: b.icmp_unsigned("!=", _bits(b, m), ir.IntType(4)(0))
)
def any_of(mask: Mask) -> bool:
    raise NotImplementedError


def _masked_load(builder: Any, vector: Any, at: Any, mask: Any) -> Any:
    address = _block_address(builder, vector, at)
    return call(builder, "llvm.masked.load.v4f64.p0", _WIDE, address, I32(8), mask, _WIDE(None))


@native(LANES_T, VECTOR_T, BLOCK_T, MASK_T, emit=_masked_load)
def load_where(vector: Vector, at: Block, mask: Mask) -> Lanes:
    """A block of an unpadded vector: lanes outside the mask are 0, and are not read."""
    raise NotImplementedError


def _prefetch(builder: Any, vector: Any, at: Any) -> None:
    address = builder.gep(vector, [at])
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@native(types.none, VECTOR_T, BLOCK_T, emit=_prefetch)
def prefetch(vector: Vector, at: Block) -> None:
    """Ask for a block to be brought into the cache. Any address is safe."""
    raise NotImplementedError


@native(LANES_T, LANES_T, emit=lambda b, x: call(b, "llvm.sqrt.v4f64", _WIDE, x))
@native(_REAL, _REAL, emit=lambda b, x: call(b, "llvm.sqrt.f64", F64, x))
def root(value: Number) -> Number:
    """The square root."""
    raise NotImplementedError


@overload
def where(condition: bool, chosen: float, otherwise: float) -> float: ...
@overload
def where(condition: Mask, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes: ...
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    raise NotImplementedError


@overload
def larger(first: float, second: float) -> float: ...
@overload
def larger(first: Lanes, second: Lanes | float) -> Lanes: ...
@overload
def larger(first: float, second: Lanes) -> Lanes: ...
def larger(first: Any, second: Any) -> Any:
    """Like `max`, for lanes too, and much quicker to compile. With a NaN, it is `second`."""
    raise NotImplementedError


@overload
def smaller(first: float, second: float) -> float: ...
@overload
def smaller(first: Lanes, second: Lanes | float) -> Lanes: ...
@overload
def smaller(first: float, second: Lanes) -> Lanes: ...
def smaller(first: Any, second: Any) -> Any:
    """The counterpart of `larger`."""
    raise NotImplementedError


for _function, _symbol in ((larger, ">"), (smaller, "<")):
    _lanewise(
        _function, LANES_T, lambda b, x, y, s=_symbol: b.select(b.fcmp_ordered(s, x, y), x, y), True
    )
define(where, _REAL, (types.boolean, _REAL, _REAL), ir.IRBuilder.select)
for _pair in ((LANES_T, LANES_T), (LANES_T, _REAL), (_REAL, LANES_T), (_REAL, _REAL)):
    define(
        where, LANES_T, (MASK_T, *_pair), lambda b, m, x, y: b.select(m, _widen(b, x), _widen(b, y))
    )
