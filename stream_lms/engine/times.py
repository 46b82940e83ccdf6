"""Moved to `values`."""

from .values.times import DATE_AND_TIME, DAY

__all__ = ["DATE_AND_TIME", "DAY"]
