"""Moved to `values`."""

from .values import Reader, parents, too_many_columns

__all__ = ["Reader", "parents", "too_many_columns"]
