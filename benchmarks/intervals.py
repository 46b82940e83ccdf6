"""Coverage and width of 95% intervals on real streams, beside River's RegressionJackknife.

    python -m benchmarks.intervals FOLDER

FOLDER holds numeric CSV files whose target is the column `y`.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from river import conf

from stream_lms import AdaptiveRegressor, L1Regressor, LMSRegressor, RLSRegressor
from stream_lms.arrays import Floats


def measure(model: Any, table: pd.DataFrame) -> str:
    jackknife, held, widths = conf.RegressionJackknife(model), [], []
    for x in table.to_dict("records"):
        y = x.pop("y")
        ours, theirs = model.predict_interval_one(x), jackknife.predict_one(x, with_interval=True)
        gaussian = model.predict_dist_one(x)
        if np.isfinite(ours.width):
            held.append((y in ours, y in theirs, abs(y - gaussian.mu) <= 1.96 * gaussian.sigma))
            widths.append((ours.width, theirs.width))
        jackknife.learn_one(x, y)
    (ours_held, theirs_held, gaussian_held), width = np.mean(held, 0), np.mean(widths, 0)
    return f"{ours_held:.1%} | {theirs_held:.1%} | {width[0] / width[1]:.2f} | {gaussian_held:.1%}"


def late_coverage(model: Any, X: Floats, y: Floats) -> float:
    """Among the rows that had a bounded interval."""
    _, lower, upper = model.predict_interval_learn_many(X, y).T
    return float(np.mean(((lower <= y) & (y <= upper))[np.isfinite(upper)]))


def main(folder: Path) -> None:
    print("| Stream | Model | Covered | By the jackknife | Width over its | Within 1.96σ |", end="")
    print(" 25 rows late | 1,000 rows late |")
    for path in sorted(folder.glob("*.csv*")):
        table = pd.read_csv(path)
        X, y = table.drop(columns="y").to_numpy(float), table["y"].to_numpy(float)
        for kind in (AdaptiveRegressor, LMSRegressor, L1Regressor, RLSRegressor):
            late = (f"{late_coverage(kind(horizon=h), X, y):.1%}" for h in (25, 1000))
            cells = path.name.split(".")[0], kind.__name__, measure(kind(), table), *late
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
