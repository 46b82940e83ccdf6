"""Message formats: bytes to `Cells`."""

from .decoder import Decoder

__all__ = ["Decoder"]
