"""Made-up flight records: a time, two numbers, and categories of 3, 16, 96 and 3,600 values."""

import math
from datetime import datetime
from typing import Any

import numpy as np

NUMBERS = ("distance", "dep_delay")
CATEGORIES = {"carrier": 16, "origin": 3, "dest": 96, "tailnum": 3600}
NOISE = 14.0


def flights(rows: int, planes: int = CATEGORIES["tailnum"]) -> Any:
    """A Polars frame whose target is `y`. Some values are much commoner than others."""
    import polars as pl  # here, because the peers' processes are timed with their imports

    rng = np.random.default_rng(0)
    minutes = np.cumsum(rng.poisson(1.5, rows))
    delay = (rng.exponential(1, rows) ** 2 * 10 - 8).round()
    y = delay + 4 * np.sin(minutes / 1440 * math.tau) + rng.normal(0, NOISE, rows)
    columns: dict[str, Any] = {"departed": np.datetime64("2013-07-01", "ms") + 60_000 * minutes}
    for name, size in (CATEGORIES | {"tailnum": planes}).items():
        codes = (size * rng.random(rows) ** 2).astype(int)
        spellings = [f"{name[0].upper()}{n // 26}{chr(65 + n % 26)}" for n in range(size)]
        columns[name] = pl.Series(spellings).gather(codes)
        y += rng.normal(0, 3, size)[codes]
    numbers = {"distance": rng.integers(100, 3000, rows), "dep_delay": delay, "y": y.round()}
    table = pl.DataFrame(columns | {name: n.astype(int) for name, n in numbers.items()})
    return table.with_columns(pl.col("departed").dt.strftime("%Y-%m-%d %H:%M:%S"))


def river_pipeline() -> Any:
    """As River's manual would write it."""
    from river import compose, linear_model, preprocessing

    def words(x: dict[str, Any]) -> dict[str, Any]:
        time = datetime.fromisoformat(x["departed"])
        return {name: x[name] for name in CATEGORIES} | {"hour": time.hour, "day": time.weekday()}

    numbers = compose.Select(*NUMBERS) | preprocessing.StandardScaler()
    indicators = compose.FuncTransformer(words) | preprocessing.OneHotEncoder(drop_zeros=True)
    return (numbers + indicators) | linear_model.LinearRegression()


class RiverByHand:
    """The same features with no pipeline, which is River at its fastest."""

    def __init__(self) -> None:
        from river import linear_model, preprocessing

        self._scaler, self._model = preprocessing.StandardScaler(), linear_model.LinearRegression()

    def predict_one(self, x: dict[str, Any]) -> float:
        time = datetime.fromisoformat(x["departed"])
        self._numbers = {name: float(x[name]) for name in NUMBERS}
        self._features = {f"{name}={x[name]}": 1.0 for name in CATEGORIES}
        self._features |= {f"hour={time.hour}": 1.0, f"day={time.weekday()}": 1.0}
        return self._model.predict_one(self._features | self._scaler.transform_one(self._numbers))

    def learn_one(self, x: dict[str, Any], y: float) -> None:
        """`x` is the row that was just predicted."""
        self._scaler.learn_one(self._numbers)
        self._model.learn_one(self._features | self._scaler.transform_one(self._numbers), y)
