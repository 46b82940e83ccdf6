"""Reads one model's evidence, and says what it means."""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import replace
from math import nan
from typing import Literal

import numpy as np

from ...kernels.core import TINY_SQUARE, Rule
from ...kernels.monitoring import residuals
from ...kernels.monitoring.scores import MEMORY, Scores
from ...kernels.monitoring.stages import Progress, Stage
from ...kernels.rules.givens import REPLAYED, Factors
from ...kernels.tuning.drift import Drift
from ...kernels.tuning.ridge import Ridge
from ...kernels.tuning.rivals import Race
from ...kernels.tuning.sensitivity import Evidence
from ...kernels.tuning.step_size import Control
from ..bank import Bank
from ..fit import Fit
from .advice import CommandLine, Python, advise, better_step
from .diagnostics import Diagnostics

_STAGES: tuple[Literal["I", "II", "III"], ...] = ("I", "II", "III")
_SIGNIFICANT = 25.0  # a χ² that a right model reaches about four times in a million
_NOTICEABLE = 0.02  # of the loss
_CURVED = 0.05  # of the loss: less, and a basis often costs more than it brings
_JUST_DRIFTED = "The stream has just drifted, and it is too soon to judge the new fit."


def diagnose(bank: Bank, slot: int, fields: Container[Hashable] | None = None) -> Diagnostics:
    """With `fields`, the advice is for the command line, where only those can take a basis."""
    settings, words = bank.settings, Python() if fields is None else CommandLine()
    evidence, progress = bank.section(Evidence, slot), bank.section(Progress, slot)
    drift = bank.section(Drift, slot)
    known = Diagnostics(
        step=_step(bank, slot),
        drifts=int(drift.count),
        last_drift=int(drift.last) or None,
        l2=_ridge(bank, slot),
    )
    if not settings["diagnose"]:
        return replace(known, advice=f"Diagnostics are off: set {words.setting('diagnose', True)}")
    scores = bank.section(Scores, slot)
    if not scores.rows:
        return known
    known = replace(
        known,
        loss=scores.loss,
        mean_baseline_loss=scores.mean_baseline_loss,
        previous_baseline_loss=scores.previous_baseline_loss,
    )
    if not progress.judged:
        return replace(known, advice=_JUST_DRIFTED) if drift.count else known

    bias, variance, noise = _loss_parts(bank, slot)
    mean_is_zero, curved = _check_residuals(bank, slot) if bias < noise else (True, ())
    needs_basis = tuple(name for name in curved if _can_take_basis(name, bank, fields))
    found = replace(
        known,
        stage=_STAGES[int(progress.stage)],
        case=(2 if progress.misaligned else 1) if progress.stage == Stage.NEAR else None,
        rho=progress.rho,
        alignment=progress.alignment,
        loss=bias + variance + noise,
        bias_squared=bias,
        variance=variance,
        noise=noise,
        residual_mean_is_zero=mean_is_zero,
        needs_basis=needs_basis,
    )
    step = found.step
    if settings.get("step"):
        step = better_step(found, evidence.reach, bank.section(Race, slot), progress.persistence)
    found = replace(found, suggested_step=step)
    return replace(found, advice=advise(found, settings, bool(progress.resting), words))


def _can_take_basis(name: Hashable, bank: Bank, fields: Container[Hashable] | None) -> bool:
    """A model with terms finds its own. A power, or a feature that has some, would need no more."""
    if bank.settings.get("max_terms"):
        return False
    if fields is not None:
        return name in fields
    return f"{str(name).partition('^')[0]}^2" not in bank.positions


def _step(bank: Bank, slot: int) -> float:
    """For a least-squares rule, it is the step that LMS on whitened features would need."""
    settings = bank.settings
    if settings["rule"] == Rule.GRADIENT:
        step = settings["step"] or bank.section(Control, slot).step * (1 - settings["momentum"])
    else:
        step = bank.section(Evidence, slot).brief_reach / (len(bank.block) + 1)
    return float(step) or nan


def _ridge(bank: Bank, slot: int) -> float:
    if bank.settings["rule"] == Rule.RLS:
        return float(bank.section(Factors, slot).ridge)
    if bank.settings.get("auto_l2"):
        return float(bank.section(Ridge, slot).strength)
    return bank.settings.get("l2", nan)


def _loss_parts(bank: Bank, slot: int) -> tuple[float, float, float]:
    """Bias², variance and noise."""
    settings, progress = bank.settings, bank.section(Progress, slot)
    bias, variance, noise = progress.bias, progress.variance, progress.noise
    if settings["rule"] != Rule.GRADIENT:  # least squares turns none of its bias into variance
        if settings.get("penalised") and not bank.section(Drift, slot).count:
            bias, noise = _ridge_parts(bank, slot) or (bias, noise)
        variance = progress.unit_variance * noise
    # The kernels' noise is that of a next row's influence since the last drift. That says too
    # little of the errors under another loss, at another distance, or just after a drift.
    scores, has_drifted = bank.section(Scores, slot), bank.section(Drift, slot).count
    is_fresh = has_drifted and bank.section(Evidence, slot).age < 2 * MEMORY
    if settings.get("loss") or scores.delay or is_fresh:
        noise = max(scores.loss - bias - variance, min(noise / 2, scores.loss))
    if bank.field("Terms.share")[slot]:  # all three are of the forecast without terms
        explained = max(bias + variance + noise - scores.loss, 0.0) / (bias + variance + noise)
        return bias * (1 - explained), variance * (1 - explained), noise * (1 - explained)
    return bias, variance, noise


@np.errstate(all="ignore")
def _ridge_parts(bank: Bank, slot: int) -> tuple[float, float] | None:
    """The bias² of RLS's ridge and the noise, in closed form, if the rows determine them."""
    if len(bank.block) > REPLAYED or bank.settings["process_noise"]:
        return None
    fit = Fit(bank, slot)
    upper, ridge, rows = fit.upper[1:, 1:], fit.ridge, fit.factors.rows
    penalised, axes = np.linalg.eigh(upper.T * fit.diagonal[1:] @ upper)
    spreads = penalised - ridge
    seen = spreads > 1e-9 * penalised.max(initial=0.0)
    if rows < seen.sum() + 8:
        return None
    squares = ((fit.solve(fit.solution) - fit.prior)[1:] @ axes)[seen] ** 2
    penalised, spreads = penalised[seen], spreads[seen]
    unexplained = fit.factors.objective - ridge * squares @ (penalised / spreads)
    noise = max(unexplained, 0.0) / (rows - seen.sum() - 1)
    bias = (
        ridge
        * np.sum(squares * (ridge / spreads) - noise * (ridge / penalised) / penalised)
        / fit.factors.total_weight
    )
    return (max(float(bias), 0.0), float(noise)) if np.isfinite(bias + noise) else None


def _check_residuals(bank: Bank, slot: int) -> tuple[bool, tuple[Hashable, ...]]:
    """Whether the mean is zero, and the features whose square or cube explains some of the rest."""
    sums = bank.section(residuals.Residuals, slot)
    if sums.samples < 50:
        return True, ()
    power = sums.power + TINY_SQUARE
    # Errors that persist from row to row are fewer independent ones.
    persistence = min(max(bank.section(Progress, slot).persistence, 0.0), 0.999)
    samples = min(sums.samples, 2 * residuals.MEMORY) * (1 - persistence) / (1 + persistence)
    share = sums.mean**2 / power
    is_over = sums.recent_mean**2 < _NOTICEABLE * bank.section(Evidence, slot).loss
    mean_is_zero = is_over or share < _NOTICEABLE or share * samples < _SIGNIFICANT

    features = slice(1, len(bank.block) + 1)
    moments = np.vstack([np.ones(len(bank.block)), sums.moments[:, features]])
    orders = np.arange(residuals.DEGREE + 1)
    gram = moments[np.add.outer(orders, orders)]
    products = np.vstack([np.full(len(bank.block), sums.mean), sums.products[:, features]])
    share = np.zeros(len(bank.block))
    for order in orders:  # elimination: each power counts for what the lower ones leave
        # A feature with few values, such as a flag, leaves only the drift of its standardisation.
        pivot = np.where(gram[order, order] > 0.02 * moments[2 * order], gram[order, order], np.inf)
        if order > 1:
            share += products[order] ** 2 / pivot / power
        column = gram[order] / pivot
        products, gram = products - column * products[order], gram - column[:, None] * gram[order]
    uneven_noise = np.maximum(
        sums.tails[features] * (1 - share) / (power * moments[4] + TINY_SQUARE), 1.0
    )
    found = (share > _CURVED) & (share * samples > _SIGNIFICANT * uneven_noise)
    ranked = sorted(np.flatnonzero(found), key=lambda i: -share[i])
    return mean_is_zero, tuple(bank.block[i] for i in ranked)
