"""Streaming linear regression for River and Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "AdaptiveRegressor",
    "KeyedRegressor",
    "L1Regressor",
    "LMSClassifier",
    "LMSRegressor",
    "RLSRegressor",
    "basis",
    "load",
    "replay",
]

# Imported on first use, so that `stream-lms --help` does not wait for numba.
_HOMES = {
    "AdaptiveRegressor": ".estimators.adaptive",
    "KeyedRegressor": ".estimators.keyed",
    "L1Regressor": ".estimators.gradient",
    "LMSClassifier": ".estimators.classifier",
    "LMSRegressor": ".estimators.gradient",
    "RLSRegressor": ".estimators.rls",
    "load": ".engine.loaded.saved",
    "replay": ".report.run",
}

if TYPE_CHECKING:
    from . import basis
    from .engine.loaded.saved import load
    from .estimators.adaptive import AdaptiveRegressor
    from .estimators.classifier import LMSClassifier
    from .estimators.gradient import L1Regressor, LMSRegressor
    from .estimators.keyed import KeyedRegressor
    from .estimators.rls import RLSRegressor
    from .report.run import replay
else:

    def __getattr__(name: str) -> Any:
        if name == "basis":
            return import_module(".basis", __name__)
        if name in _HOMES:
            return getattr(import_module(_HOMES[name], __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
