"""Basis functions: River transformers, and `parse` for the command line's per-column form."""

from .columns import ColumnBasis, parse
from .indicator import Indicator
from .lags import Lags, TargetLags
from .pipeline import Pipeline
from .polynomial import Polynomial
from .shapes import Fourier, Gaussian, Sigmoid

__all__ = [
    "ColumnBasis",
    "Fourier",
    "Gaussian",
    "Indicator",
    "Lags",
    "Pipeline",
    "Polynomial",
    "Sigmoid",
    "TargetLags",
    "parse",
]
