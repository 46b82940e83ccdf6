"""RMSE over the target's standard deviation, on generated streams with awkward features.

The first row, which has nothing to be predicted from, is not scored.

python -m benchmarks.awkward [--first-seed N] [--seeds N]
"""

import argparse

import numpy as np

from stream_lms import AdaptiveRegressor, LMSRegressor
from tests.estimators.awkward import awkward_stream
from tests.estimators.streams import rms

KINDS = (AdaptiveRegressor, LMSRegressor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=1000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    shares = [
        [rms((kind().predict_learn_many(X, y) - y)[1:]) / y.std() for kind in KINDS]
        for X, y in map(awkward_stream, seeds)
    ]
    print("| Model | Median | Worst | Its seed |\n|---|---|---|---|")
    for kind, own in zip(KINDS, np.transpose(shares), strict=True):
        print(
            f"| {kind.__name__} | {np.median(own):.2f} | {own.max():.2f} | {seeds[own.argmax()]} |"
        )


if __name__ == "__main__":
    main()
