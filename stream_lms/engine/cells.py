"""Moved to `values`."""

from .values import NESTED, Cells, Words, as_texts, fold

__all__ = ["NESTED", "Cells", "Words", "as_texts", "fold"]
