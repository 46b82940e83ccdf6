"""A simulated cooling plant: its sensors, the power it draws, and the pace of its messages."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

TOPIC, TARGET = "sensors", "power"
ROWS_BETWEEN_DRIFTS = 6000
TICK_SECONDS = 0.1
BASE_KILOWATTS, NOISE_KILOWATTS = 400.0, 3.0
ROWS_A_DAY = 96

# Each sensor's usual value, its spread, and the kilowatts that one spread adds.
SENSORS = {
    "air_temperature": (24.0, 5.0, 14.0),
    "humidity": (0.55, 0.12, 6.0),
    "sunlight": (520.0, 130.0, 8.0),
    "wind_speed": (5.0, 1.2, -4.0),
    "occupants": (900.0, 180.0, 9.0),
    "supply_temperature": (7.0, 0.8, -8.0),
    "return_temperature": (13.0, 1.1, 7.0),
    "water_flow": (0.085, 0.012, 10.0),
    "pump_speed": (1450.0, 120.0, 5.0),
    "fan_speed": (620.0, 70.0, 4.0),
    "valve_opening": (0.6, 0.09, 3.0),
    "condenser_pressure": (910_000.0, 45_000.0, 11.0),
    "evaporator_pressure": (350_000.0, 18_000.0, -6.0),
    "line_voltage": (400.0, 3.0, 0.0),
}


def readings(regime: int) -> pa.Table:
    """The rows between two drifts. In each regime the plant responds to its sensors differently."""
    random = np.random.default_rng(regime)
    usual, spread, effect = np.array(list(SENSORS.values())).T
    day = np.sin(2 * np.pi * np.arange(ROWS_BETWEEN_DRIFTS) / ROWS_A_DAY)
    own = random.standard_normal((ROWS_BETWEEN_DRIFTS, len(SENSORS)))
    departure = 0.8 * own + 0.8 * day[:, None]
    if regime:
        effect = effect * random.uniform(0, 3, len(SENSORS))
    power = BASE_KILOWATTS + departure @ effect + random.normal(0, NOISE_KILOWATTS, len(day))
    columns = dict(zip(SENSORS, (usual + spread * departure).T, strict=True)) | {TARGET: power}
    return pa.table({name: values.round(5) for name, values in columns.items()})


def paced(regimes: Iterable[int], speed: float) -> Iterator[pa.Table]:
    """A few rows at each tick: slowly after a drift, when most happens, and then faster."""
    for regime in regimes:
        table, due = readings(regime), 0.0
        while due < len(table):
            sent = int(due)
            rows_a_second = min(max(0.7 * due, 45), 1600)
            due += speed * TICK_SECONDS * rows_a_second
            next_tick = time.monotonic() + TICK_SECONDS
            yield table.slice(sent, int(due) - sent)
            time.sleep(max(next_tick - time.monotonic(), 0))
