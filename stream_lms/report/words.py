"""The report's sentences."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from ..engine.job import flag
from ..estimators.insight.display import number
from ..files.settings import settings_of

BASELINES = {"mean": "the running mean", "previous": "the previous target"}
MEASURES = {None: "RMSE", "log_loss": "log loss", "poisson_deviance": "Poisson deviance"}
TIE = 0.01  # of the baseline's error


def verdict(
    error: float | None,
    baselines: Mapping[str, float | None],
    subject: str = "The model",
    measure: str = "RMSE",
) -> str:
    """How an error compares with that of the better baseline."""
    known = {name: value for name, value in baselines.items() if value is not None and value >= 0}
    if error is None or not error >= 0 or not known:
        return "No prediction has been scored yet."
    name = min(known, key=known.__getitem__)
    best, baseline = known[name], BASELINES[name] + ", the better baseline" * (len(known) > 1)
    if abs(error - best) <= TIE * best:
        return f"{subject} does as well as {baseline}, and no better."
    if error < best:
        gain = min(1 - error / best, 0.99)
        return f"{subject} beats {baseline}: its {measure} is {gain:.0%} lower."
    return f"{subject} loses to {baseline}: {measure} {number(error)} to {number(best)}."


def flags(*options: msgspec.Struct) -> Iterator[str]:
    """The options that differ from their defaults, as the command line takes them."""
    seen = set()
    for struct in options:
        for setting in settings_of(type(struct)):
            value = getattr(struct, setting.name)
            if value not in (setting.preset, {}) and setting.name not in seen:
                seen.add(setting.name)
                yield _typed(setting.name, "hidden" if setting.secret else value)


def _typed(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, dict):
        value = tuple(f"{key}={item}" for key, item in value.items())
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{flag(name)} {shlex.quote(text)}"
