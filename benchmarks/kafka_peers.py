"""The loops that people write today, each run in a process of its own.

`python -m benchmarks.kafka_peers PEER WORK BOOTSTRAP TOPIC ROWS [OUTPUT_TOPIC]` prints the
steady-state seconds a row, and the RMSE.
"""

import json
import math
import sys
import tempfile
import time
import uuid
from typing import Any

from river import linear_model, preprocessing

from .flights import river_pipeline


class Learner:
    """River's scaler and regression. The clock starts after a tenth of the rows."""

    def __init__(self, rows: int) -> None:
        self.model: Any = preprocessing.StandardScaler() | linear_model.LinearRegression()
        self.rows, self.warm_up = rows, rows // 10
        self.seen, self.squared_error, self.started = 0, 0.0, math.nan

    def step(self, x: dict[str, Any]) -> float:
        y = x.pop("y")
        prediction: float = self.model.predict_one(x)
        return self.learn(x, y, prediction)

    def learn(self, x: dict[str, Any], y: float, prediction: float) -> float:
        self.model.learn_one(x, y)
        self.squared_error += (y - prediction) ** 2
        self.seen += 1
        if self.seen == self.warm_up:
            self.started, self.squared_error = time.perf_counter(), 0.0
        return prediction

    def result(self) -> dict[str, float]:
        timed = self.seen - self.warm_up
        seconds = (time.perf_counter() - self.started) / timed
        return {"seconds": seconds, "rmse": math.sqrt(self.squared_error / timed)}


class FlightLearner(Learner):
    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.model = river_pipeline()


class LateLearner(Learner):
    """Events wait in a dict for their labels."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.waiting: dict[str, tuple[dict[str, Any], float]] = {}

    def step(self, x: dict[str, Any]) -> float:
        name = x.pop("id")
        if "y" in x:
            event, prediction = self.waiting.pop(name)
            return self.learn(event, x["y"], prediction)
        self.waiting[name] = x, (prediction := self.model.predict_one(x))
        return prediction


def kafka_python(learner: Learner, bootstrap: str, topic: str, output: str | None) -> Any:
    from kafka import KafkaConsumer, KafkaProducer

    settings = {"group_id": uuid.uuid4().hex, "auto_offset_reset": "earliest"}
    with (
        KafkaConsumer(topic, bootstrap_servers=bootstrap, **settings) as consumer,
        KafkaProducer(bootstrap_servers=bootstrap, linger_ms=5) as producer,
    ):
        while learner.seen < learner.rows:
            for records in consumer.poll(1000).values():
                for record in records:
                    prediction = learner.step(json.loads(record.value))
                    if output:
                        place = {"partition": record.partition, "offset": record.offset}
                        message = json.dumps({**place, "prediction": prediction})
                        producer.send(output, message.encode())
        producer.flush()
        return learner.result()


def quix_streams(learner: Learner, bootstrap: str, topic: str, output: str | None) -> Any:
    from quixstreams import Application, message_context

    result: dict[str, float] = {}

    def step(x: dict[str, Any]) -> Any:
        prediction = learner.step(x)
        if learner.seen == learner.rows:
            result.update(learner.result())
            app.stop()
        if output:
            place = message_context()
            return {"partition": place.partition, "offset": place.offset, "prediction": prediction}
        return None

    with tempfile.TemporaryDirectory() as state:
        app = Application(
            broker_address=bootstrap,
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            state_dir=state,
            loglevel="ERROR",
        )
        frame = app.dataframe(app.topic(topic)).apply(step)
        if output:
            frame.to_topic(app.topic(output))
        app.run()
    return result


if __name__ == "__main__":
    peer, work, bootstrap, topic, rows, *output = sys.argv[1:]
    learner = {"numbers": Learner, "flights": FlightLearner, "late": LateLearner}[work](int(rows))
    loop = {"kafka-python": kafka_python, "quixstreams": quix_streams}[peer]
    print(json.dumps(loop(learner, bootstrap, topic, next(iter(output), None))))
