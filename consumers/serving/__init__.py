"""Predictions on request, from a read-only copy of a consumer's model or from a file."""

from .live import LiveModel
from .model import Answer, NotReady, ServedModel

__all__ = ["Answer", "LiveModel", "NotReady", "ServedModel"]
