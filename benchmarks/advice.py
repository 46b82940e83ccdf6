"""Whether advice about a fixed step helps on real streams.

    python -m benchmarks.advice FOLDER

FOLDER holds `NAME.csv` or `NAME.csv.gz` for each stream: a numeric table whose target is `y`.
"""

import argparse
from copy import deepcopy
from pathlib import Path

import numpy as np
from pyarrow import csv

from stream_lms import LMSRegressor
from stream_lms.arrays import Floats

STEPS = np.geomspace(1e-4, 1, 9).tolist()
TRIAL, FOLLOWED_EVERY = 1000, 300  # rows
NOTICEABLE = 0.02


def loss(model: LMSRegressor, X: Floats, y: Floats) -> float:
    return float(np.sum((model.predict_learn_many(X, y) - y) ** 2))


def trials(X: Floats, y: Floats, step: float) -> list[tuple[float, float]]:
    """Before each 1,000 rows: the suggested step over this one, and its loss over this one's."""
    model, found = LMSRegressor(step=step), []
    model.learn_many(X[:TRIAL], y[:TRIAL])
    for start in range(TRIAL, len(y) - TRIAL + 1, TRIAL):
        rows, advised = slice(start, start + TRIAL), deepcopy(model)
        advised.step = float(np.nan_to_num(model.diagnostics.suggested_step, nan=step))
        ratio = loss(advised, X[rows], y[rows]) / loss(model, X[rows], y[rows])
        found.append((advised.step / step, ratio))
    return found


def stretches(X: Floats, y: Floats, step: float, follows: bool) -> list[float]:
    """The loss over all rows, and over those after the first advice."""
    model, losses = LMSRegressor(step=step), []
    for start in range(0, len(y), FOLLOWED_EVERY):
        rows = slice(start, start + FOLLOWED_EVERY)
        losses.append(loss(model, X[rows], y[rows]))
        if follows:
            model.step = float(np.nan_to_num(model.diagnostics.suggested_step, nan=model.step))
    return [sum(losses), sum(losses[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.glob("*.csv*"))
    if not paths:
        parser.error("the folder has no table")
    tried, following, stopping = [], [], []
    for table in map(csv.read_csv, paths):
        X = np.column_stack(table.drop_columns("y").columns).astype(float)
        y = table["y"].to_numpy().astype(float)
        fixed = np.array([stretches(X, y, step, follows=False) for step in STEPS])
        tried += [trial for step in STEPS for trial in trials(X, y, step)]
        following.append([stretches(X, y, step, follows=True) for step in STEPS] / fixed.min(0))
        resting = [loss(LMSRegressor(step=step, early_stop=True), X, y) for step in STEPS]
        stopping.append(resting / fixed[:, 0])

    change, effect = np.transpose(tried)
    print(f"| Advice | Share of {len(tried):,} looks | Helped | Harmed | Worst |")
    print("|---|---|---|---|---|")
    for advice, given in (("Raise", change > 1), ("Lower", change < 1)):
        helped, harmed = effect[given] < 1 - NOTICEABLE, effect[given] > 1 + NOTICEABLE
        shares = " | ".join(f"{share.mean():.1%}" for share in (given, helped, harmed))
        print(f"| {advice} | {shares} | {effect[given].max(initial=1):.2f} |")
    print("\nFollowing the advice, over the best fixed step, by the step that it starts from:")
    for title, logs in zip(
        ("All rows", "After the first advice"), np.log(following).T, strict=True
    ):
        by_step = " ".join(f"{ratio:.2f}" for ratio in np.exp(logs.mean(axis=1)))
        mean = np.exp(logs.mean())
        print(f"{title}: squared error {by_step}; in all {mean:.3f}, or {mean**0.5:.3f} in RMSE")
    harmed = np.mean(np.array(stopping) > 1 + NOTICEABLE)
    print(f"early_stop harmed {harmed:.1%} of runs, at worst by {np.max(stopping) - 1:.1%}")


if __name__ == "__main__":
    main()
