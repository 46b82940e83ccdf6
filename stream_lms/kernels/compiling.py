"""How our functions go through numba: flags, and a disk cache that cannot go stale."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# No fast-math flag: the same rows give the same bits on every path and every processor.
_FLAGS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that only other compiled functions call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_FLAGS)(function))


def inlined(function: F) -> F:
    """A kernel that is copied into its callers: for small ones on every row's path."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_FLAGS)(function))


def entry(function: F, nogil: bool = True) -> F:
    """Compile a function that Python calls, and keep the machine code on disk.

    numba notices edits to the function's own file only, so the cache is also named after every
    source file in its folder, which is where its callees must live.
    """
    sources = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ += "_" + digest.hexdigest()[:12]
    compiled = numba.njit(nogil=nogil, **_FLAGS)(function)
    with suppress(RuntimeError):  # no writable cache folder: compile in every process
        compiled.enable_caching()
    return cast(F, compiled)
