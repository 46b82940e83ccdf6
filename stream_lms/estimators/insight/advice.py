"""What to do next, as a setting that can be pasted into the interface in use."""

from __future__ import annotations

import shlex
from collections.abc import Hashable, Mapping
from typing import Any

from ...kernels.core import Rule
from ...kernels.tuning.rivals import FASTER, MOVING, SLOWER
from .diagnostics import Diagnostics

WORTHWHILE, SURE = 0.02, 1.5  # of the loss, and standard errors, by which a rival must win
# A measured change. Too small a step costs far more than too large a one, so lower gently.
RAISE, LOWER = 3.0, 1.5
FAINT_REACH = 0.2  # below it, what a lower step saves is too little to measure
INDEPENDENT = 0.1  # the most that successive errors may correlate, for theory to hold


class Python:
    """How a setting is written in a program."""

    default_model, separator = "AdaptiveRegressor()", ", "

    def setting(self, name: str, value: Any) -> str:
        return f"{name}={value!r}"

    def basis(self, feature: Hashable) -> str:
        return f"Polynomial(3, on={[feature]!r}) | model"


class CommandLine(Python):
    default_model, separator = "--model adaptive", " "

    def setting(self, name: str, value: Any) -> str:
        flag = "--" + name.replace("_", "-")
        return flag if value is True else f"{flag} {value}"

    def basis(self, feature: Hashable) -> str:
        return "--basis " + shlex.quote(f"{feature}=poly:3")


def better_step(found: Diagnostics, reach: float, race: Any, persistence: float) -> float:
    """What the rivals measured, and where they cannot tell, what theory says.

    In theory `η(1 + ρ)/2` lowers the loss fastest, up to a step that removes half an error.
    """
    step, is_current = found.step, race.step == found.step
    if not is_current:  # the evidence is about the step before
        return step
    scores = race.saved / (race.squares**0.5 + 1e-300)
    wins = (scores > SURE) & (race.saved > WORTHWHILE * race.loss)
    theory = 1.0 if found.case == 2 else min((1 + found.rho) / 2, max(0.5 / reach, 1.0))
    if theory < 0.9 and reach < FAINT_REACH and abs(persistence) < INDEPENDENT:
        is_refuted = scores[SLOWER] < -SURE and scores[MOVING] > 0.0
        return step if is_refuted else step * theory
    if wins[FASTER] and found.stage != "III":
        return step * max(theory, RAISE)
    if wins[SLOWER]:
        return float(step / (LOWER * max(race.reach, 1.0)))
    return step * theory if theory > 1.1 and scores[FASTER] > -SURE else step


def advise(
    found: Diagnostics, settings: Mapping[str, float], is_resting: bool, words: Python
) -> str:
    if is_resting:
        return "The model has settled and stopped learning; it will wake when that costs."
    if found.stage != "I" and found.needs_basis and not found.suggested_step > found.step:
        feature = found.needs_basis[0]
        return f"The errors curve with {feature!r}, so give it a basis: {words.basis(feature)}"
    if not found.residual_mean_is_zero and not settings["fit_intercept"]:
        return f"The errors do not average to zero: set {words.setting('fit_intercept', True)}"
    if found.case == 2:
        cure = words.setting("step", "auto")
        if not settings["scale"]:  # a step that suits raw features would be far off
            cure = words.setting("scale", True) + words.separator + cure
        return f"The error left lies in slow directions: set {cure}"
    if settings.get("step"):
        return _about_a_fixed_step(found, words)
    lags = found.bias_squared > max(4 * found.variance, 0.1 * found.noise)
    if lags and settings["rule"] == Rule.RLS and not settings["penalised"]:
        return f"The fit lags behind the stream: use {words.default_model}"
    if found.stage == "I":
        return "The model is still approaching the optimum, with its step wide open: let it run."
    if found.stage == "II":
        return "The model is near the optimum, and shrinks its step as far as the stream allows."
    if found.variance > 0.25 * found.noise and settings["rule"] == Rule.RLS:
        return f"A short memory adds much to the loss: use {words.default_model}"
    if found.bias_squared > 0.1 * found.noise and settings.get("penalised"):
        return "The model has settled, and what its penalty holds back shows as bias."
    return "The model has settled: what is left is noise that these features cannot explain."


def _about_a_fixed_step(found: Diagnostics, words: Python) -> str:
    step = words.setting("step", float(f"{found.suggested_step:.3g}"))
    if found.suggested_step > found.step:
        lead = "Progress is steady" if found.stage == "I" else "The weights lag behind the optimum"
        return f"{lead}, and a larger step would be faster: set {step}"
    if found.suggested_step < found.step:
        doing = "crossing" if found.stage == "III" else "rambling round"
        return f"The weights are {doing} the optimum, so lower the step: set {step}"
    return f"Nothing shows that another step would do better: keep {step}"
