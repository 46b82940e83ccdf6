"""The default model's error on real streams, over that of the best peer tuned in hindsight.

    python -m benchmarks.accuracy FOLDER [--max-terms N]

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

LATE = 25  # rows
PEERS = ("best_tuned", "best_tuned_shuffled", "best_tuned_late")


def measure(path: Path, peers: dict[str, float], max_terms: int) -> list[float]:
    """The three ratios, with every row scored, and the share held by the late intervals."""
    table = csv.read_csv(path)
    X, y = np.column_stack(table.drop_columns("y").columns), table["y"].to_numpy()
    order, ratios = np.random.default_rng(0).permutation(len(y)), []
    for peer, rows, horizon in zip(
        PEERS, (slice(None), order, slice(None)), (1, 1, LATE), strict=True
    ):
        model = AdaptiveRegressor(horizon=horizon, max_terms=max_terms)
        prediction, lower, upper = model.predict_interval_learn_many(X[rows], y[rows]).T
        ratios.append(np.sqrt(np.mean((prediction - y[rows]) ** 2)) / peers[peer])
    return [*ratios, np.mean((lower <= y) & (y <= upper))]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--max-terms", type=int, default=AdaptiveRegressor().max_terms)
    arguments = parser.parse_args()
    folder = arguments.folder
    results = {}
    for name, peers in json.loads((folder / "peers.json").read_text()).items():
        path = min(folder.rglob(f"{name}.csv*"), default=None)
        if path is None:
            parser.error(f"{folder} has no table for {name}")
        results[name] = measure(path, peers, arguments.max_terms)
    results["Geometric mean"] = np.exp(np.log(list(results.values())).mean(axis=0)).tolist()
    print(f"| Stream | File order | Shuffled | horizon={LATE} | Held |\n|---|---|---|---|---|")
    for name, row in results.items():
        print(f"| {name} | " + " | ".join(f"{ratio:.3f}" for ratio in row) + " |")


if __name__ == "__main__":
    main()
