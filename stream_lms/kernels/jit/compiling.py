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
from numba.core.registry import CPUDispatcher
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


class _LanesLibrary(JITCodeLibrary):  # type: ignore[misc]
    """For code in explicit lanes, whose short loops only lose by being unrolled or vectorised."""

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def _into(library: type[JITCodeLibrary]) -> type[Compiler]:
    class Pipeline(Compiler):  # type: ignore[misc]
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Compiled once, where numba would compile it again for each constant that it is passed."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)


class _LightCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing what compiling needs, SciPy included."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _inner(function: F, forceinline: bool) -> F:
    options = {"nopython": True, "no_cpython_wrapper": True, "_nrt": False, **_FLAGS}
    options["forceinline"] = forceinline
    return cast(F, _Kernel(function, {}, options, _into(_LinkOnlyLibrary)))


def kernel(function: F) -> F:
    """Compile a function that only other compiled functions call."""
    return _inner(function, forceinline=False)


def inlined(function: F) -> F:
    """A kernel that is copied into its callers: for small ones on every row's path."""
    return _inner(function, forceinline=True)


def entry(function: F, in_lanes: bool = False) -> F:
    """Compile a function that Python calls, and keep the machine code on disk.

    numba notices edits to the function's own file only, so the cache is also named after every
    source file in its folder and in `kernels`, which is where its callees must live.
    A function `in_lanes` keeps the GIL, and is compiled as `_LanesLibrary` says.
    """
    folder = Path(function.__code__.co_filename).parent
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parents[1].rglob("*.py")})
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ += "_" + digest.hexdigest()[:12]
    options = {"pipeline_class": _into(_LanesLibrary)} if in_lanes else {"nogil": True}
    compiled = numba.njit(**options, **_FLAGS)(function)
    try:
        compiled._cache = _LightCache(function)
    except RuntimeError:
        warn("No folder can hold compiled kernels, so every run compiles: set NUMBA_CACHE_DIR.")  # noqa: B028
    return cast(F, compiled)
