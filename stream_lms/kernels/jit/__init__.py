"""The only place that touches numba's and LLVM's internals."""

from .compiling import entry, inlined, kernel

__all__ = ["entry", "inlined", "kernel"]
