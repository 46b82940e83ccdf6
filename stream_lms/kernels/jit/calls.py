"""The driver's cheap way in from Python: addresses and bytes rather than arrays."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import NativeValue, unbox

from .compiling import entry
from .lanes import ADDRESS, I64, VECTOR_T, Native, Vector, call, native

_OPAQUE = ir.IntType(8).as_pointer()


@unbox(Native)  # type: ignore[untyped-decorator]
def _floats_of_bytes(kind: Any, value: Any, context: Any) -> Any:
    """A `bytes` argument arrives as the Vector of its contents, with nothing copied."""
    address = call(context.builder, "PyBytes_AsString", context.pyapi.cstring, value)
    return NativeValue(context.builder.bitcast(address, ADDRESS), context.pyapi.c_api_error())


@native(VECTOR_T, types.int64, emit=lambda b, address: b.inttoptr(address, ADDRESS))
def vector_at(address: int) -> Vector:
    raise NotImplementedError


def _integer(builder: Any, vector: Any, at: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(vector, I64.as_pointer()), [at]))


@native(types.int64, VECTOR_T, types.int64, emit=_integer)
def integer(vector: Vector, at: int) -> int:
    """An entry of a vector that holds int64 rather than floats."""
    raise NotImplementedError


@native(VECTOR_T, emit=lambda b: b.bitcast(call(b, "PyEval_SaveThread", _OPAQUE), ADDRESS))
def release_gil() -> Vector:
    raise NotImplementedError


def _restore_thread(builder: Any, thread: Any) -> None:
    call(builder, "PyEval_RestoreThread", ir.VoidType(), builder.bitcast(thread, _OPAQUE))


@native(types.none, VECTOR_T, emit=_restore_thread)
def acquire_gil(thread: Vector) -> None:
    raise NotImplementedError


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            logging.getLogger("stream_lms").info("Compiling the kernels; later runs reuse them.")
        self.said = True

    def on_end(self, _: Any) -> None:
        pass


def without_dispatcher(function: Callable[..., float], *arguments: type) -> Callable[..., float]:
    """The function compiled for one signature: numba's dispatcher costs more than a row does."""
    kinds = {int: types.int64, float: types.float64, bytes: VECTOR_T}
    with event.install_listener("numba:compile", _Announcer()):
        compiled = cast(Any, entry(function, in_lanes=True))
        return compiled.compile(tuple(map(kinds.__getitem__, arguments)))  # type: ignore[no-any-return]
