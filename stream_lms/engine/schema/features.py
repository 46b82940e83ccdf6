"""What a column may ask of the model: features, room for them, and a word to the user."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from math import nan
from typing import TYPE_CHECKING

from ...errors import LimitError
from ..reporting.hints import Notices

if TYPE_CHECKING:
    from ..state.models import Models
    from .categories import Category

VALUES_SHARE = 0.25  # of --max-memory, so that the values of a category leave room for keys
LARGEST_MODEL = 2**27  # floats


class Features:
    """Requests wait until `commit`, so that the bank is laid out once for all of them."""

    def __init__(self, models: Models, notices: Notices) -> None:
        self.job, self.models, self.bank = models.job, models, models.bank
        self.notices = notices
        self.now = 0  # teaching rows before the one in hand
        self.sampled: Mapping[str, str] = {}  # see `Rows.kinds`
        self.date_orders: Mapping[str, str] = {}  # see `Rows.first`
        self._dense: dict[str, float] = {}  # each with its value in the rows so far
        self._sparse: dict[str, tuple[Category, str]] = {}
        self._removed: list[Hashable] = []

    def _unused(self, name: str) -> str:
        while name in self.bank.positions or name in self._dense or name in self._sparse:
            name = "'" + name  # there is a field called "a=b", say
        return name

    def _passes_limit(self, dense: int, sparse: int) -> bool:
        """Least squares is limited by its dense features alone."""
        dense += len(self._dense)
        if self.job.model == "rls":
            return len(self.bank.block) + dense > self.bank.max_features
        count = len(self.bank.positions) + dense + len(self._sparse) + sparse
        return count > self.bank.max_features

    def _too_many(self) -> LimitError:
        limit = f"max_features={self.bank.max_features:,} (--max-features)"
        return LimitError(f"there would be more features than {limit}: raise it{self.bank.remedy}")

    def add(self, names: Iterable[str], so_far: float = nan) -> list[str]:
        """Dense features that were missing, or 0, until now. Raises `LimitError` and adds none."""
        names = list(names)
        if names and self._passes_limit(len(names), 0):
            raise self._too_many()
        if names and self.bank.size_after(len(self._dense) + len(names), 0) > LARGEST_MODEL:
            raise LimitError(
                "one model would need over 1 GB: choose fields, or a shorter --horizon"
            )
        if names and self.job.key:
            self.models.keys.check_room(0, len(self._dense) + len(names), len(self._sparse))
        added = []
        for name in names:
            added.append(self._unused(name))
            self._dense[added[-1]] = so_far
        return added

    def value_is_free(self) -> bool:
        """Whether one more value of a category leaves every limit as it is."""
        size, waiting = self.bank.size_after, len(self._sparse)
        return not self._passes_limit(0, 1) and (
            not self.job.key or size(0, waiting + 1) == size(0, 0)
        )

    def check_value(self) -> None:
        if self._passes_limit(0, 1):
            raise self._too_many()
        if self.job.key:
            dense, sparse = len(self._dense), len(self._sparse) + 1
            self.models.keys.check_room(0, dense, sparse, VALUES_SHARE)

    def add_value(self, column: Category, folded: str, name: str) -> None:
        name = self._unused(name)
        self._sparse[name] = column, folded
        column.places[folded] = -1
        column.values.append(name)

    def remove(self, names: Iterable[Hashable]) -> None:
        self._removed += names

    @property
    def pending(self) -> bool:
        return bool(self._dense or self._sparse or self._removed)

    def discard(self) -> None:
        self._dense, self._sparse, self._removed = {}, {}, []

    def commit(self) -> tuple[dict[str, float], list[int]]:
        """Gives the new dense features with their past, and the positions that were freed."""
        if not self.pending:
            return {}, []
        dense, sparse, removed = self._dense, self._sparse, self._removed
        self.discard()
        bank, positions = self.bank, self.bank.positions
        if sparse:
            bank.add_features(sparse, sparse=True)
            for name, (column, folded) in sparse.items():
                if folded in column.places:
                    column.places[folded] = positions[name]
        freed = [positions[name] for name in removed]
        if removed:
            bank.remove_features(removed)
        for missing in (True, False) if dense else ():
            bank.add_features(
                [n for n, past in dense.items() if (past != past) == missing], missing
            )
        if dense or removed:
            self.models.touch_all()
        return dense, freed
