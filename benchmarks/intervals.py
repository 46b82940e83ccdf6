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


def measure(model: Any, table: pd.DataFrame) -> str:
    jackknife, held, widths = conf.RegressionJackknife(model), [], []
    for x in table.to_dict("records"):
        y = x.pop("y")
        ours, theirs = model.predict_interval_one(x), jackknife.predict_one(x, with_interval=True)
        gaussian = model.predict_dist_one(x)
        held.append((y in ours, y in theirs, abs(y - gaussian.mu) <= 1.96 * gaussian.sigma))
        widths.append((ours.width, theirs.width))
        jackknife.learn_one(x, y)
    (ours_held, theirs_held, gaussian_held), width = np.mean(held, 0), np.mean(widths, 0)
    return f"{ours_held:.1%} | {theirs_held:.1%} | {width[0] / width[1]:.2f} | {gaussian_held:.1%}"


def main(folder: Path) -> None:
    print("| Stream | Model | Covered | By the jackknife | Width over its | Within 1.96σ |")
    for path in sorted(folder.glob("*.csv*")):
        table = pd.read_csv(path)
        for kind in (AdaptiveRegressor, LMSRegressor, L1Regressor, RLSRegressor):
            print(f"| {path.name.split('.')[0]} | {kind.__name__} | {measure(kind(), table)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
