"""The models as scikit-learn estimators. Rows are learned once each, in the order given."""

from __future__ import annotations

import copy
import inspect
from typing import Any, Self

import narwhals
import numpy as np
from river import base

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import (
        check_array,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ModuleNotFoundError as error:
    error.add_note("to_sklearn() needs scikit-learn: pip install 'stream-lms[sklearn]'")
    raise

from ..arrays import Floats
from ..errors import UserError
from .insight.display import call_of


def to_sklearn(model: Any) -> Regressor | Classifier:
    """A model that has learned gives a fitted estimator, which holds a copy of it."""
    kind = Classifier if isinstance(base.unwrap_estimator(model), base.Classifier) else Regressor
    estimator = kind(model.clone())
    if model.learned:
        estimator._adopt(copy.deepcopy(model))
        return estimator
    # `predict` gets many rows and no targets, so the last target is no guide to them.
    parameters = estimator.get_params().items()
    return estimator.set_params(
        **{name: None for name, value in parameters if name.endswith("horizon") and value == 1}
    )


def _parts(model: Any) -> dict[str, Any]:
    """A pipeline's steps, or an estimator's arguments."""
    if steps := getattr(model, "steps", None) or getattr(model, "transformers", None):
        return dict(steps)
    names = inspect.signature(type(model)).parameters
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def _parameters(model: Any, prefix: str = "") -> dict[str, Any]:
    """Those of an estimator inside another are named as in scikit-learn, `outer__inner`."""
    found: dict[str, Any] = {}
    for name, value in _parts(model).items():
        nested = isinstance(value, base.Estimator)
        found |= _parameters(value, f"{prefix}{name}__") if nested else {prefix + name: value}
    return found


def _made(model: Any, parameters: dict[str, Any], prefix: str = "") -> Any:
    """A blank model with these parameters."""
    return model.clone(
        {
            name: _made(value, parameters, f"{prefix}{name}__")
            if isinstance(value, base.Estimator)
            else parameters.get(prefix + name, value)
            for name, value in _parts(model).items()
        }
    )


def _is_plain(values: Any, dimensions: int) -> bool:
    """scikit-learn's checks would take longer than learning such an array, if it is small."""
    is_array = type(values) is np.ndarray and values.dtype.kind == "f"
    return is_array and values.ndim == dimensions and values.size > 0


class _Wrapper(BaseEstimator):  # type: ignore[misc]
    """Its parameters are those of `template`, and `model_` is the model that has learned."""

    def __init__(self, template: Any, **parameters: Any) -> None:
        self.template, self._changed = template, parameters

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("_") or name not in self.get_params():
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.get_params()[name]

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name == "template" or name.startswith("_") or name.endswith("_")
        if not is_own and name in self.get_params():
            self._changed = self._changed | {name: value}
        else:
            super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        # Nothing may be refused before `fit`, not even a template that is no model.
        own = _parameters(self.template) if isinstance(self.template, base.Estimator) else {}
        return {"template": self.template} | own | self._changed

    def set_params(self, **parameters: Any) -> Self:
        if unknown := parameters.keys() - self.get_params().keys():
            raise UserError(
                f"Invalid parameter {min(unknown)!r}: the model has {', '.join(self.get_params())}"
            )
        for name, value in parameters.items():
            setattr(self, name, value)
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        defaults, own = _parameters(self.template), self.get_params()
        changed = [f"{k}={own[k]!r}" for k, v in defaults.items() if repr(own[k]) != repr(v)]
        return f"{type(self).__name__}({', '.join([call_of(self.template), *changed])})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, hasattr(self.template, "bank")
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _adopt(self, model: Any) -> None:
        self.model_ = model

    def _table(self, X: Any, first: bool) -> Any:
        """A data frame with named columns goes through as it is, so that it may hold text."""
        known = vars(self).get("n_features_in_") if "feature_names_in_" not in vars(self) else None
        if not first and _is_plain(X, 2) and X.shape[1] == known:
            return X
        is_frame = narwhals.dependencies.is_into_dataframe(X)
        if first or hasattr(self, "n_features_in_"):
            checked = X if is_frame else self._numbers(X)
            validate_data(self, checked, reset=first, skip_check_array=True)
        else:  # it learned before it was wrapped, and knows its own columns
            return X
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            return self._numbers(X) if is_frame else checked
        if is_frame:
            return X
        return narwhals.from_numpy(checked, list(names), backend="pyarrow").to_native()

    def _numbers(self, X: Any) -> Any:
        sparse = self.__sklearn_tags__().input_tags.sparse and "csr"
        return check_array(X, sparse, ensure_all_finite="allow-nan", estimator=self, input_name="X")

    def _column(self, y: Any, dtype: Any) -> Any:
        if _is_plain(y, 1) and np.isfinite(y).all():
            return y
        if y is None:
            raise UserError("the model requires y to be passed, but the target y is None")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _learn(self, X: Any, y: Any, sample_weight: Any, first: bool) -> Self:
        w: Any = 1.0 if sample_weight is None else np.asarray(sample_weight)
        if first and not np.any(w):
            raise UserError("every sample weight is zero, so there is nothing to learn")
        model = _made(self.template, self.get_params()) if first else self.model_
        model.learn_many(self._table(X, first), y, w)
        self.model_ = model
        return self

    @property
    def _weights(self) -> Floats:
        """In the order of the columns. A model behind bases has other features."""
        check_is_fitted(self)
        weights = self.model_.weights
        count = getattr(self, "n_features_in_", None)
        columns = getattr(self, "feature_names_in_", range(count) if count else weights)
        if set(columns) != weights.keys():
            raise AttributeError("the features are not X's columns: see model_.weights")
        return np.array([weights[name] for name in columns])


class Regressor(RegressorMixin, _Wrapper):  # type: ignore[misc]
    """What `to_sklearn()` gives for a regressor."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.get_params().get("loss") == "poisson"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, and learn these rows."""
        return self._learn(X, self._column(y, np.float64), sample_weight, True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows after those before."""
        first = not self.__sklearn_is_fitted__()
        return self._learn(X, self._column(y, np.float64), sample_weight, first)

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return np.array(self.model_.predict_many(self._table(X, False)))

    @property
    def coef_(self) -> Floats:
        return self._weights

    @property
    def intercept_(self) -> float:
        check_is_fitted(self)
        return float(self.model_.intercept)


class Classifier(ClassifierMixin, _Wrapper):  # type: ignore[misc]
    """What `to_sklearn()` gives for a classifier. Its two classes may have any labels."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _adopt(self, model: Any) -> None:
        self.model_, self.classes_ = model, np.array([False, True])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, and learn these rows."""
        self.__dict__.pop("model_", None)
        y = self._column(y, None)
        return self.partial_fit(X, y, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn these rows after those before. Name `classes` if the first rows lack one."""
        y, first = self._column(y, None), not self.__sklearn_is_fitted__()
        check_classification_targets(y)
        known = np.unique(y if classes is None else classes) if first else self.classes_
        if type_of_target(y) != "binary" or len(known) > 2:
            raise UserError("Only binary classification is supported.")
        if len(known) < 2:
            raise UserError("y has one class only: give partial_fit both, as classes")
        if not np.isin(y, known).all():
            raise UserError(f"y has a label that is not among the classes {known.tolist()}")
        self._learn(X, y == known[1], sample_weight, first)
        self.classes_ = known
        return self

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self)
        return np.array(self.model_.predict_proba_many(self._table(X, False)), np.float64)

    def predict(self, X: Any) -> Any:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    @property
    def coef_(self) -> Floats:
        return self._weights[None]

    @property
    def intercept_(self) -> Floats:
        check_is_fitted(self)
        return np.array([self.model_.intercept])
