"""The one reader of values: what a cell means, whether a file, a message or a caller gave it."""

from .cells import Cells, Words, as_texts
from .reader import Reader, parents, too_many_columns
from .scalars import NESTED, Word, fold
from .times import DAY, time_hint

__all__ = [
    "DAY",
    "NESTED",
    "Cells",
    "Reader",
    "Word",
    "Words",
    "as_texts",
    "fold",
    "parents",
    "time_hint",
    "too_many_columns",
]
