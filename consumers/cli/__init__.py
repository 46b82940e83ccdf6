"""The `stream-lms` command."""

from .commands import main

__all__ = ["main"]
