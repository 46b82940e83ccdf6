"""The default model's error on real streams, over that of the best peer tuned in hindsight.

    python -m benchmarks.accuracy FOLDER

FOLDER holds `peers.json` and, in it or below it, `NAME.csv` or `NAME.csv.gz` for each name in that
file: a numeric table whose target is `y`. `peers.json` gives each name's prequential RMSE as
`best_tuned`, `best_tuned_shuffled` and `best_tuned_late`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from pyarrow import csv

from stream_lms import AdaptiveRegressor
from stream_lms.arrays import Floats

LATE = 25  # rows
PEERS = ("best_tuned", "best_tuned_shuffled", "best_tuned_late")


def prequential_rmse(X: Floats, y: Floats, delay: int = 1) -> float:
    """Row `i` is predicted after learning the rows up to `i - delay`. Every row is scored."""
    model, rows, errors = AdaptiveRegressor(), [dict(enumerate(x)) for x in X.tolist()], []
    for i, x in enumerate(rows):
        if i >= delay:
            model.learn_one(rows[i - delay], y[i - delay])
        errors.append(y[i] - model.predict_one(x))
    return float(np.sqrt(np.mean(np.square(errors))))


def ratios(path: Path, peers: dict[str, float]) -> list[float]:
    table = csv.read_csv(path)
    X, y = np.column_stack(table.drop_columns("y").columns), table["y"].to_numpy()
    order = np.random.default_rng(0).permutation(len(y))
    ours = (
        prequential_rmse(X, y),
        prequential_rmse(X[order], y[order]),
        prequential_rmse(X, y, LATE),
    )
    return [rmse / peers[key] for rmse, key in zip(ours, PEERS, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    results = {}
    for name, peers in json.loads((folder / "peers.json").read_text()).items():
        path = min(folder.rglob(f"{name}.csv*"), default=None)
        if path is None:
            parser.error(f"{folder} has no table for {name}")
        results[name] = ratios(path, peers)
    results["Geometric mean"] = np.exp(np.log(list(results.values())).mean(axis=0)).tolist()
    print(f"| Stream | File order | Shuffled | Labels {LATE} rows late |\n|---|---|---|---|")
    for name, row in results.items():
        print(f"| {name} | " + " | ".join(f"{ratio:.3f}" for ratio in row) + " |")


if __name__ == "__main__":
    main()
