"""The default model against gradient-boosted trees that are retrained as rows arrive.

    python -m benchmarks.trees FOLDER [--day NAME=ROWS ...]

FOLDER holds `NAME.csv` or `NAME.csv.gz` for each stream: a numeric table whose target is `y`. The
trees are told how many rows make a day (24 unless given); the model is told nothing.
"""

import argparse
from pathlib import Path
from time import process_time

import lightgbm
import numpy as np
from pyarrow import csv

from stream_lms import AdaptiveRegressor
from stream_lms.arrays import Floats

WARM_UP, SHUFFLED_ROWS = 480, 12_000
MEMORY, LONGEST_WAIT = 20_000, 2000  # rows that the trees train on, and between trainings
BOOSTING = {"num_leaves": 15, "min_data_in_leaf": 10, "max_bin": 63, "num_threads": 1}
DAYS = "steel=96 nwpbias=25 births=7 calls=169 elecdemand=48 sunspots=19 taylor=48"
CASES = ("Next row", "24 rows ahead", "Shuffled")


def rmse(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors[WARM_UP:] ** 2)))


def model_rmse(X: Floats, y: Floats, horizon: int, max_terms: int = 32) -> float:
    model = AdaptiveRegressor(horizon=horizon, max_terms=max_terms)
    if horizon == 1:
        return rmse(model.predict_learn_many(X, y) - y)
    rows, errors = [dict(enumerate(x)) for x in X.tolist()], -y
    for i in range(horizon, len(y)):
        model.learn_one(rows[i - horizon], y[i - horizon])
        errors[i] += model.predict_one(rows[i])
    return rmse(errors)


def trees_rmse(X: Floats, y: Floats, horizon: int) -> float:
    """A hundred trees, grown anew each time that the stream is a fifth longer."""
    errors, start = -y, WARM_UP
    while start < len(y):
        first, stop = max(horizon, start - MEMORY), start + min(start // 5, LONGEST_WAIT)
        labelled = lightgbm.Dataset(X[first : start - horizon + 1], y[first : start - horizon + 1])
        forest = lightgbm.train(BOOSTING | {"verbose": -1}, labelled, num_boost_round=100)
        errors[start:stop] += forest.predict(X[start:stop], num_threads=1)
        start = stop
    return rmse(errors)


def seasonal_trees_rmse(X: Floats, y: Floats, horizon: int, day: int) -> float:
    """With the last targets and those a day and a week old, for the level or its change."""
    lags = [lag for lag in (horizon, horizon + 1, day, 7 * day) if lag >= horizon]
    earlier = np.full((len(y), len(lags)), np.nan)
    for column, lag in enumerate(lags):
        earlier[lag:, column] = y[:-lag]
    X, change = np.hstack([X, earlier]), y - np.nan_to_num(earlier[:, 0])
    return min(trees_rmse(X, y, horizon), trees_rmse(X, change, horizon))


def compare(X: Floats, y: Floats, day: int) -> list[float]:
    """Our RMSE over the trees' in each case, then our processor time over one forest's."""
    started = process_time()
    ours = model_rmse(X, y, 1)
    between = process_time()
    theirs = seasonal_trees_rmse(X, y, 1, day)
    time_share = (between - started) / ((process_time() - between) / 2)
    order = np.random.default_rng(0).permutation(len(y))[:SHUFFLED_ROWS]
    return [
        ours / theirs,
        model_rmse(X, y, 24) / seasonal_trees_rmse(X, y, 24, day),
        model_rmse(X[order], y[order], 1) / trees_rmse(X[order], y[order], 1),
        time_share,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--day", nargs="*", default=DAYS.split(), metavar="NAME=ROWS")
    options = parser.parse_args()
    days = dict(pair.split("=") for pair in options.day)
    paths = sorted(options.folder.glob("*.csv*"))
    if not paths:
        parser.error(f"{options.folder} has no table")
    warm = np.linspace(0, 1, 2 * WARM_UP)
    model_rmse(warm[:, None], warm**2, 1)  # loads the compiled code
    print("| Stream | " + " | ".join(CASES) + " | Processor time |\n|---|---|---|---|---|")
    results = []
    for path in paths:
        table, name = csv.read_csv(path), path.name.partition(".")[0]
        X = np.column_stack(table.drop_columns("y").columns).astype(float)
        results.append(compare(X, table["y"].to_numpy().astype(float), int(days.get(name, 24))))
        print(f"| {name} | " + " | ".join(f"{ratio:.3f}" for ratio in results[-1]) + " |")
    means = np.exp(np.log(results).mean(axis=0))
    print("| Geometric mean | " + " | ".join(f"{ratio:.3f}" for ratio in means) + " |")


if __name__ == "__main__":
    main()
