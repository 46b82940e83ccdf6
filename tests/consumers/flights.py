"""Simulated flights, whose arrival delay comes as a label some departures later."""

import numpy as np

CARRIERS = {"AA": 4, "B6": 9, "DL": -3, "EV": 12, "UA": 0, "WN": -6}
AIRPORTS = {
    name: 3 * (n % 5 - 2) for n, name in enumerate(["ATL", "BOS", "DEN", "LAX", "MIA", "ORD"])
}
NOISE, WIND = 3.0, 8.0


def flights(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        carrier, dest = (str(rng.choice(list(names))) for names in (CARRIERS, AIRPORTS))
        late, wind = round(float(rng.exponential(15)) - 8, 1), round(float(rng.normal()), 2)
        delay = late + CARRIERS[carrier] + AIRPORTS[dest] + WIND * wind + rng.normal(0, NOISE)
        row = {"carrier": carrier, "dest": dest, "dep_delay": late, "wind": wind}
        rows.append(row | {"arr_delay": round(float(delay), 1)})
    return rows
