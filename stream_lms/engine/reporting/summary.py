"""The object that `--json` prints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ...estimators.insight.worst_keys import worst_first
from .status import Status


def summarise(statuses: Sequence[Status]) -> dict[str, Any]:
    """Totals over the engines of one run. A figure that is not known is None, never NaN."""

    def total(name: str) -> Any:
        return sum(getattr(status, name) for status in statuses)

    def totals(name: str) -> dict[str, Any]:
        counter: Counter[str] = Counter()
        for status in statuses:
            counter.update(getattr(status, name))
        return dict(counter)

    scored = total("scored") or math.nan
    rejected = totals("rejected")
    far = Counter(totals("far_sums"))
    summary = {
        "learned": total("learned"),
        "rejected": sum(rejected.values()),
        "rejected_by_reason": {reason: count for reason, count in rejected.items() if count},
        "rmse": math.sqrt((total("squared_error") + far["squared"]) / scored),
        "mae": (total("absolute_error") + far["absolute"]) / scored,
        "baseline_rmse": {
            name: math.sqrt((error + far[name]) / scored)
            for name, error in totals("baseline_squared_error").items()
        },
        "coverage": total("covered") / scored,
        "decided_by": _deciding_rows(statuses),
    }
    if deviance := next((status.deviance for status in statuses), None):
        sums = totals("deviance_sums")
        summary |= {deviance: sums["model"] / scored, f"baseline_{deviance}": sums["mean"] / scored}
    for name in ("predicted", "scored", "unlabelled", "missing_values", "spikes", "drifts"):
        summary[name] = total(name)
    if skipped := totals("skipped"):
        summary["skipped"] = skipped
    if waiting := totals("join_waiting"):
        summary |= {"join_waiting": waiting, "join_outcomes": totals("join_outcomes")}
    models = [model for status in statuses for model in status.models]
    if len(models) == 1 and models[0].key is None:
        (model,) = models
        summary |= {
            "stage": model.diagnostics.stage,
            "weights": model.weights,
            "terms": model.terms,
            "intercept": model.intercept,
            "effects": model.effects,
            "diagnostics": asdict(model.diagnostics),
        }
    else:
        summary |= {name: total(name) for name in ("keys", "keys_evicted")}
        summary["stages"] = totals("stages")
        summary["effects"] = next((s.shared.effects for s in statuses if s.shared), {})
        scores = [model.score for status in statuses for model in status.worst if model.score]
        summary["worst_keys"] = tuple(map(asdict, worst_first(scores)))
    return {name: _finite(value) for name, value in summary.items()}


def _deciding_rows(statuses: Sequence[Status]) -> dict[str, Any] | None:
    """The worst rows, at most one in twenty, if the RMSE is under half as large without them."""
    scored = sum(status.scored for status in statuses)
    largest = sorted(error for status in statuses for error in status.largest_errors)
    others = sum(status.other_errors for status in statuses)
    whole, found = others + sum(largest), None
    for rows in range(1, min(len(largest), scored // 20) + 1):
        rest = others + sum(largest[:-rows])
        if 4 * rest < (whole if found is None else found[1]):
            found = rows, rest
    if found is None:
        return None
    rows, rest = found
    rmse = math.sqrt(rest / (scored - rows))
    return {"rows": rows, "share": 1 - rest / whole, "rmse_of_others": rmse}


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
