"""Score the stage detector and the automatic step on simulated streams.

python -m benchmarks.stages [--first-seed N] [--seeds N]
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from stream_lms import LMSRegressor
from tests.estimators import staged


def _changes(names: Any) -> int:
    stages = staged.without_cases(names)
    return int(np.count_nonzero(stages[1:] != stages[:-1]))


def score_detector(kind: str, seeds: range, widths: tuple[int, int]) -> list[str]:
    truths, sayings, extra, noticed, alarms = [], [], [], [], 0
    for seed in seeds:
        stream = staged.simulate(kind, seed, widths)
        seen = staged.watch(staged.textbook(stream.step), stream.X, stream.y)
        truths.append(staged.true_stages(stream))
        sayings.append(staged.stage_names(seen))
        exact = staged.true_stages(stream, margin=1)
        extra.append(max(_changes(sayings[-1]) - _changes(exact), 0))
        alarms += seen[-1].drifts
        if stream.change and exact[stream.change // staged.CHECK + 1] == "I":
            noticed.append(any(0 < (d.last_drift or 0) - stream.change <= 300 for d in seen))
    truth, said = np.concatenate(truths), np.concatenate(sayings)
    near = staged.without_cases(truth) == "II"
    return [
        f"{staged.balanced_accuracy(staged.without_cases(truth), staged.without_cases(said)):.3f}",
        f"{staged.balanced_accuracy(truth[near], said[near]):.3f}",
        f"{np.mean(extra):.2f}",
        f"{alarms / len(seeds):.2f}",
        f"{sum(noticed)} of {len(noticed)}" if noticed else "",
    ]


def score_control(kind: str, seeds: range) -> list[str]:
    ratios = [staged.excess_ratios(LMSRegressor(), staged.simulate(kind, seed)) for seed in seeds]
    return [f"{ratio:.2f}" for ratio in np.median(ratios, axis=0)]


def _print_table(headings: list[str], rows: dict[str, list[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *([kind, *row] for kind, row in rows.items())):
        print("|", " | ".join(cells), "|")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for widths, some in (((2, 64), seeds), ((80, 200), seeds[::4])):
        print(f"Textbook LMS, {widths[0]} to {widths[1]} features, {len(some)} seeds\n")
        _print_table(
            [
                "Stream",
                "Stage",
                "Stage II's case",
                "Extra changes",
                "Drift alarms",
                "Noticed in 300 rows",
            ],
            {kind: score_detector(kind, some, widths) for kind in staged.KINDS},
        )
    print(f"LMSRegressor() over the best constant step, {len(seeds)} seeds\n")
    _print_table(
        ["Stream", "All rows", "Last quarter"],
        {kind: score_control(kind, seeds) for kind in staged.KINDS},
    )


if __name__ == "__main__":
    main()
