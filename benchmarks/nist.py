"""Correct digits on NIST's Statistical Reference Datasets for linear least squares.

    python -m benchmarks.nist FOLDER

FOLDER holds NIST's `.dat` files, unmodified.
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from stream_lms import RLSRegressor


def digits(found: Any, certified: Any) -> float:
    """The fewest correct digits; against a certified 0, those of the absolute error."""
    errors = np.abs(np.subtract(found, certified)) / np.where(certified, np.abs(certified), 1.0)
    return float(-np.log10(max(errors.max(), 1e-15)))


def measure(path: Path) -> str:
    text = path.read_text()
    lines = re.findall(r"^\s*B(\d+)\s+(\S+)\s+(\S+)\s*$", text, re.MULTILINE)
    powers, weights, errors = np.array(lines, dtype=float).T
    data = np.loadtxt(text.rsplit("Data:", 1)[1].splitlines()[1:])
    model = RLSRegressor(fit_intercept=powers[0] == 0)
    for y, *x in data.tolist():
        features = x if len(x) > 1 else [x[0] ** power for power in powers if power]
        model.learn_one(dict(enumerate(features)), y)
    fit, count = model.statistics, len(powers)
    found = [model.intercept, *model.weights.values()][-count:]
    found_errors = [fit.intercept_standard_error, *fit.standard_errors.values()][-count:]
    r2 = float(re.findall(r"R-Squared\s+(\S+)", text)[0])
    figures = digits(found, weights), digits(found_errors, errors), digits(fit.r2, r2)
    return " | ".join(f"{figure:.1f}" for figure in figures)


def main(folder: Path) -> None:
    print("| Dataset | Coefficients | Standard errors | R² |")
    for path in sorted(folder.glob("*.dat")):
        print(f"| {path.stem} | {measure(path)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
