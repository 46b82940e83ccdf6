"""The memory that the kernels work on: its features, its calls, and its stored forms."""

from ...kernels.prediction import Output
from .bank import Bank, hashable
from .calls import packed

__all__ = ["Bank", "Output", "hashable", "packed"]
