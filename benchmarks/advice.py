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


def followed(X: Floats, y: Floats, step: float) -> float:
    model, total = LMSRegressor(step=step), 0.0
    for start in range(0, len(y), FOLLOWED_EVERY):
        total += loss(model, X[start : start + FOLLOWED_EVERY], y[start : start + FOLLOWED_EVERY])
        model.step = float(np.nan_to_num(model.diagnostics.suggested_step, nan=model.step))
    return total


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
        fixed = np.array([loss(LMSRegressor(step=step), X, y) for step in STEPS])
        tried += [trial for step in STEPS for trial in trials(X, y, step)]
        following.append([followed(X, y, step) for step in STEPS] / fixed.min())
        stopping.append([loss(LMSRegressor(step=s, early_stop=True), X, y) for s in STEPS] / fixed)

    change, effect = np.transpose(tried)
    print(f"| Advice | Share of {len(tried):,} looks | Helped | Harmed | Worst |")
    print("|---|---|---|---|---|")
    for advice, given in (("Raise", change > 1), ("Lower", change < 1)):
        helped, harmed = effect[given] < 1 - NOTICEABLE, effect[given] > 1 + NOTICEABLE
        shares = " | ".join(f"{share.mean():.1%}" for share in (given, helped, harmed))
        print(f"| {advice} | {shares} | {effect[given].max(initial=1):.2f} |")
    by_step = np.exp(np.log(following).mean(axis=0))
    print("\nSquared error when the advice is followed, over that of the best fixed step:")
    print(", ".join(f"{ratio:.3f} from {s:.1g}" for s, ratio in zip(STEPS, by_step, strict=True)))
    print(f"Geometric mean {np.exp(np.log(following).mean()):.3f}, worst {np.max(following):.2f}")
    harmed = np.mean(np.array(stopping) > 1 + NOTICEABLE)
    print(f"early_stop harmed {harmed:.1%} of runs, at worst by {np.max(stopping) - 1:.1%}")


if __name__ == "__main__":
    main()
