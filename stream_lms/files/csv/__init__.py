"""Delimited text: where its table is, and its rows as blocks of cells."""

from .blocks import read_delimited

__all__ = ["read_delimited"]
