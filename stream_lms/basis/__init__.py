"""Basis functions: River transformers, and `parse` for the command line's per-column form."""

from .columns import ColumnBasis, parse

__all__ = ["ColumnBasis", "parse"]
