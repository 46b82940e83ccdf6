"""The time from a message's timestamp to the checkpoint that commits it."""

import time

import numpy as np

from stream_lms.arrays import Ints

from .health import LATENCY_BOUNDS, Health

SAMPLES = 256  # of a larger batch, each standing for its neighbours


class Latencies:
    def __init__(self) -> None:
        self._timestamps: list[Ints] = []
        self._counts: list[Ints] = []

    def learned(self, timestamps: Ints) -> None:
        rows = np.arange(0, len(timestamps), len(timestamps) // SAMPLES + 1)
        self._timestamps.append(timestamps[rows])
        self._counts.append(np.diff(rows, append=len(timestamps)))

    def committed(self, health: Health) -> None:
        if not self._timestamps:
            return
        timestamps, counts = np.concatenate(self._timestamps), np.concatenate(self._counts)
        self._timestamps, self._counts = [], []
        counts = counts * (timestamps >= 0)  # -1 is a message without one
        seconds = np.maximum(time.time() - timestamps / 1000, 0)
        totals = np.array(health.latency_counts)
        np.add.at(totals, np.searchsorted(LATENCY_BOUNDS, seconds), counts)
        health.latency_counts = tuple(totals.tolist())
        health.latency_seconds += float(seconds @ counts)
