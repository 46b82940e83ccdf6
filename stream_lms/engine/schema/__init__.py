"""How fields become features."""

from .column import Column
from .featurizer import Featurizer
from .layout import Layout, View
from .screening import Faults

__all__ = ["Column", "Faults", "Featurizer", "Layout", "View"]
