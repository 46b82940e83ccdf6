"""Models and diagnostics as a notebook or a prompt shows them."""

from __future__ import annotations

import inspect
from dataclasses import fields
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .diagnostics import Diagnostics

SHOWN_EFFECTS = 5


def number(value: float | None, digits: int = 4) -> str:
    """A few significant digits, without an exponent for everyday sizes."""
    if value is None or np.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def diagnostics_text(diagnostics: Diagnostics) -> str:
    """A line for each figure that is known, the stage and the advice first."""
    values = {field.name: getattr(diagnostics, field.name) for field in fields(diagnostics)}
    lines = [
        f"  {name}={value:.4g}," if isinstance(value, float) else f"  {name}={value!r},"
        for name, value in ({"stage": None, "advice": None} | values).items()
        if value == value and value not in (None, ())
    ]
    return "\n".join(["Diagnostics(", *lines, ")"])


def call_of(model: Any) -> str:
    """How the model would be made, leaving out the defaults."""
    if hasattr(model, "steps"):
        return " | ".join(map(call_of, model.steps.values()))
    if hasattr(model, "transformers"):
        return f"({' + '.join(map(call_of, model.transformers.values()))})"
    if hasattr(model, "estimator"):  # a run's model
        return f"{type(model).__name__}({call_of(model.estimator)})"
    arguments = [
        f"{name}={call_of(value) if hasattr(value, '_get_params') else repr(value)}"
        for name, parameter in inspect.signature(type(model)).parameters.items()
        if not np.array_equal(value := getattr(model, name, parameter.default), parameter.default)
    ]
    return f"{type(model).__name__}({', '.join(arguments)})"


class Explorable:
    """What every model offers a notebook."""

    def to_sklearn(self) -> Any:
        """A scikit-learn estimator with this model's parameters. The model itself never changes."""
        from ..scikit import to_sklearn

        return to_sklearn(self)

    def _facts(self) -> tuple[str, dict[str, str]]:
        model: Any = self
        facts = {"Learned": f"{model.learned:,} rows"}
        if hasattr(model, "keys"):
            facts["Keys"] = f"{len(model.keys):,}"
            facts["Worst keys"] = ", ".join(score.key for score in model.worst_keys)
        elif model.learned:
            found = model.diagnostics
            errors = found.loss, found.mean_baseline_loss, found.previous_baseline_loss
            if found.loss >= 0:
                facts["Recent RMSE"] = "{} (running mean {}, previous target {})".format(
                    *(number(loss**0.5) for loss in errors)
                )
            facts[f"Stage {found.stage}"] = found.advice
        largest = islice(model.effects.items(), SHOWN_EFFECTS)
        facts["Largest effects"] = ", ".join(f"{name} ±{number(x, 3)}" for name, x in largest if x)
        return call_of(self), {name: text for name, text in facts.items() if text}

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        title, facts = self._facts()
        printer.text("\n".join([title, *(f"  {name}: {text}" for name, text in facts.items())]))

    def _repr_html_(self) -> str:
        title, facts = self._facts()
        cell = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(text)}</td></tr>"
            for name, text in facts.items()
        )
        # The classes keep a name with dollar signs from being typeset as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<code>{escape(title)}</code><table>{rows}</table></div>"
        )
