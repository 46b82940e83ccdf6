"""How our functions go through numba: flags, and a disk cache that cannot go stale."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from warnings import warn

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

# No fast-math flag: the same rows give the same bits on every path and every processor.
_FLAGS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Keeps a kernel's code for its callers, and neither optimises nor assembles it by itself.

    numba would do both again at every level of calls, which nearly doubles the first run's wait.
    """

    _final_module: Any

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()
        # numba still stores each function's environment in a global of the loaded module.
        names = [g.name for g in self._final_module.global_variables if "NumbaEnv" in g.name]
        stub = "\n".join(f'@"{name}" = common global ptr null' for name in names)
        self._final_module = binding.parse_assembly(stub)


class _LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _LightCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing what compiling needs, SciPy included."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


_INNER = {"no_cpython_wrapper": True, "pipeline_class": _LinkOnlyCompiler, **_FLAGS}


def kernel(function: F) -> F:
    """Compile a function that only other compiled functions call."""
    return cast(F, numba.njit(**_INNER)(function))


def inlined(function: F) -> F:
    """A kernel that is copied into its callers: for small ones on every row's path."""
    return cast(F, numba.njit(forceinline=True, **_INNER)(function))


def entry(function: F, nogil: bool = True) -> F:
    """Compile a function that Python calls, and keep the machine code on disk.

    numba notices edits to the function's own file only, so the cache is also named after every
    source file in its folder and in `kernels`, which is where its callees must live.
    """
    folder = Path(function.__code__.co_filename).parent
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parents[1].rglob("*.py")})
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ += "_" + digest.hexdigest()[:12]
    compiled = numba.njit(nogil=nogil, **_FLAGS)(function)
    try:
        compiled._cache = _LightCache(function)
    except RuntimeError:
        warn("No folder can hold compiled kernels, so every run compiles: set NUMBA_CACHE_DIR.")  # noqa: B028
    return cast(F, compiled)
