"""The server's metrics. A request only adds to a few numbers, which a scrape reads."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..monitoring.metrics import PREFIX, Family
from .model import ServedModel
from .openapi import RESPONSES

SECONDS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 1.0)

MODEL = (
    Family("serve_ready", "gauge", "ready", "1 once there is a model to answer from."),
    Family(
        "serve_staleness_seconds",
        "gauge",
        "staleness",
        "Since this copy was last known to hold the newest checkpoint.",
    ),
    Family(
        "serve_model_version",
        "gauge",
        lambda model: {str(shard): version for shard, version in model.versions.items()},
        "The version that answers carry.",
        by="partition",
    ),
)
TRAFFIC = (
    Family(
        "serve_requests",
        "counter",
        lambda traffic: {str(code): count for code, count in traffic.requests.items()},
        "Requests to /predict.",
        by="code",
    ),
    Family("serve_rows", "counter", "rows", "Rows predicted."),
)


class Traffic:
    def __init__(self) -> None:
        self.requests = dict.fromkeys([*RESPONSES, 500], 0)  # by status
        self.rows = 0
        self.durations = [0] * (len(SECONDS) + 1)
        self.seconds = 0.0

    def count(self, status: int, seconds: float) -> None:
        self.requests[status] += 1
        self.durations[bisect_left(SECONDS, seconds)] += 1
        self.seconds += seconds


class ServerCollector(Collector):
    def __init__(self, model: ServedModel, traffic: Traffic) -> None:
        self._model, self._traffic = model, traffic

    def collect(self) -> Iterator[Metric]:
        yield from (family.measure([({}, self._model)]) for family in MODEL)
        yield from (family.measure([({}, self._traffic)]) for family in TRAFFIC)
        bounds = [*map(floatToGoString, SECONDS), "+Inf"]
        yield HistogramMetricFamily(
            PREFIX + "serve_request_seconds",
            "From a request's headers to its answer.",
            buckets=list(zip(bounds, accumulate(self._traffic.durations), strict=True)),
            sum_value=self._traffic.seconds,
        )


def registry_of(model: ServedModel, traffic: Traffic) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(ServerCollector(model, traffic))
    ProcessCollector(registry=registry)
    return registry
