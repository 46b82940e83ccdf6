"""From the cells of a table to rows for the engine.

`engine.values` says what a cell means. What is settled here is only what one cell cannot show and
a whole column can: its decimal mark, its unit, the order of its dates, and closing totals.
"""

from .columns import Columns
from .rows import Block, typed_rows

__all__ = ["Block", "Columns", "typed_rows"]
