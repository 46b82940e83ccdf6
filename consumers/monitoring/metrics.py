"""Prometheus metrics, built from the loop's `Health` at each scrape and never for a row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from operator import attrgetter
from typing import Any, Literal, get_args
from zlib import crc32

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_lms.engine.reporting.status import ModelStatus, Status

from .health import LATENCY_BOUNDS, Health, Phase

PREFIX = "stream_lms_"
MAX_KEYS = 10
MAX_FEATURES = 50
MAX_LABEL_LENGTH = 120
STAGES = ("I", "II", "III")

Labels = dict[str, str]


@dataclass(frozen=True, slots=True)
class Family:
    """One metric. `read` is an attribute's path or a function; with `by`, it gives a mapping."""

    name: str
    kind: Literal["counter", "gauge", "stateset"]
    read: str | Callable[[Any], float | Mapping[str, float]]
    meaning: str
    by: str | None = None

    def measure(self, sources: Sequence[tuple[Labels, object]]) -> Metric:
        metric = Metric(PREFIX + self.name, self.meaning, self.kind)
        name = metric.name + ("_total" if self.kind == "counter" else "")
        by = metric.name if self.kind == "stateset" else self.by
        read: Callable[[Any], Any] = (
            attrgetter(self.read) if isinstance(self.read, str) else self.read
        )
        for labels, source in sources:
            if by is None:
                metric.add_sample(name, labels, float(read(source)))
                continue
            for label, value in read(source).items():
                metric.add_sample(name, {**labels, by: _shortened(label)}, float(value))
        return metric


def _shortened(text: str) -> str:
    """The checksum keeps two long names apart: a repeated series would be dropped."""
    if len(text) <= MAX_LABEL_LENGTH:
        return text
    return f"{text[: MAX_LABEL_LENGTH - 9]}…{crc32(text.encode()):08x}"


def _one_of(states: Sequence[str], current: str) -> dict[str, float]:
    return {state: state == current for state in states}


def _commonest_stage(status: Status) -> dict[str, float]:
    return _one_of(STAGES, status.stage)


def _loss_parts(model: ModelStatus) -> dict[str, float]:
    parts = ("bias_squared", "variance", "noise")
    return {part: getattr(model.diagnostics, part) for part in parts}


def _recent_losses(model: ModelStatus) -> dict[str, float]:
    seen = model.diagnostics
    return {
        "model": seen.loss,
        "mean": seen.mean_baseline_loss,
        "previous": seen.previous_baseline_loss,
    }


def _first_weights(model: ModelStatus) -> dict[str, float]:
    """The first, not the largest, so that the same series last from scrape to scrape."""
    return dict(islice(model.weights.items(), MAX_FEATURES))


def _first_terms(model: ModelStatus) -> dict[str, float]:
    return dict(islice(model.terms.items(), MAX_FEATURES))


def _wanting_basis(model: ModelStatus) -> dict[str, float]:
    return {str(name): 1 for name in model.diagnostics.needs_basis[:MAX_FEATURES]}


ENGINE = (
    Family("samples_learned", "counter", "learned", "Samples learned."),
    Family("predictions", "counter", "predicted", "Events predicted."),
    Family("samples_unlabelled", "counter", "unlabelled", "Events that came without a target."),
    Family("samples_rejected", "counter", "rejected", "Messages or rows refused.", by="reason"),
    Family("messages_skipped", "counter", "skipped", "Changes that hold no row.", by="kind"),
    Family("missing_values", "counter", "missing_values", "Feature values that were missing."),
    Family("spikes", "counter", "spikes", "Rows set aside as sensor faults."),
    Family("drifts", "counter", "drifts", "Drifts noticed."),
    Family("samples_scored", "counter", "scored", "Served predictions whose target is known."),
    Family("squared_error", "counter", "squared_error", "Sum of the scored squared errors."),
    Family("absolute_error", "counter", "absolute_error", "Sum of the scored absolute errors."),
    Family("samples_covered", "counter", "covered", "Scored targets inside their interval."),
    Family(
        "baseline_squared_error",
        "counter",
        "baseline_squared_error",
        "Sum of the squared errors of predicting the running mean, or the previous target.",
        by="baseline",
    ),
    Family(
        "deviance",
        "counter",
        "deviance_sums",
        "Sum of the scored log losses or Poisson deviances, of the model and of the running mean.",
        by="predictor",
    ),
    Family(
        "far_errors",
        "counter",
        "far_errors",
        "Scored rows whose error was so large that it would have swamped the sums above.",
    ),
    Family("far_error_sum", "counter", "far_sums", "What those rows would have added.", by="sum"),
    Family(
        "field_absent",
        "gauge",
        lambda status: dict.fromkeys(status.absent_fields[:MAX_FEATURES], 1),
        "1 for a field that events used to have and have lately all lacked.",
        by="field",
    ),
    Family("loss", "gauge", "loss", "Recent mean squared error."),
    Family("stage", "stateset", _commonest_stage, "The stage; with keys, the commonest one."),
    Family("models", "gauge", "stages", "Models in each stage.", by="stage"),
    Family("features", "gauge", "features", "Features, after bases and indicators."),
    Family("keys", "gauge", "keys", "Keys that have a model."),
    Family("keys_evicted", "counter", "keys_evicted", "Models dropped for being idle."),
    Family("join_waiting", "gauge", "join_waiting", "Entries in the label join.", by="side"),
    Family("join_outcomes", "counter", "join_outcomes", "Ends met in the join.", by="outcome"),
)

MODEL = (
    Family("model_samples", "gauge", "learned", "Samples this model has learned."),
    Family(
        "model_stage",
        "gauge",
        lambda model: STAGES.index(model.diagnostics.stage) + 1,
        "This model's stage as 1, 2 or 3.",
    ),
    Family(
        "stage_case",
        "gauge",
        lambda model: model.diagnostics.case or 0,
        "Within stage II, 1 for rambling and 2 for misaligned; otherwise 0.",
    ),
    Family("step", "gauge", "diagnostics.step", "The step size in use."),
    Family("suggested_step", "gauge", "diagnostics.suggested_step", "The step size advised."),
    Family("rho", "gauge", "diagnostics.rho", "Squared bias over the variance of this step."),
    Family(
        "alignment",
        "gauge",
        "diagnostics.alignment",
        "How well the gradient points at the optimum; low when the error is in slow directions.",
    ),
    Family(
        "model_loss",
        "gauge",
        _recent_losses,
        "Recent mean squared error of this model and of its two baselines.",
        by="predictor",
    ),
    Family("loss_part", "gauge", _loss_parts, "Squared bias, variance and noise.", by="part"),
    Family(
        "residual_mean_is_zero",
        "gauge",
        "diagnostics.residual_mean_is_zero",
        "0 when predictions run steadily high or low.",
    ),
    Family(
        "needs_basis",
        "gauge",
        _wanting_basis,
        "1 for a feature that the residual still depends on.",
        by="feature",
    ),
    Family("weight", "gauge", _first_weights, "Weights, in the data's units.", by="feature"),
    Family(
        "term_weight", "gauge", _first_terms, "Weights of the terms it chose itself.", by="term"
    ),
    Family("intercept", "gauge", "intercept", "The intercept, in the target's units."),
)

PROCESS = (
    Family(
        "phase",
        "stateset",
        lambda health: _one_of(get_args(Phase), health.phase),
        "What this member is doing.",
    ),
    Family("heartbeat_timestamp_seconds", "gauge", "heartbeat", "When the loop last turned."),
    Family("last_message_timestamp_seconds", "gauge", "last_message", "When a message last came."),
    Family("checkpoints", "counter", "checkpoints", "Checkpoints committed."),
    Family("checkpoint_failures", "counter", "checkpoint_failures", "Checkpoints that failed."),
    Family("checkpoint_seconds", "counter", "checkpoint_seconds", "Time spent on checkpoints."),
    Family("checkpoint_bytes", "counter", "checkpoint_bytes", "State written by checkpoints."),
    Family(
        "last_checkpoint_timestamp_seconds",
        "gauge",
        "last_checkpoint",
        "When a checkpoint was last committed.",
    ),
    Family(
        "last_snapshot_timestamp_seconds",
        "gauge",
        "last_snapshot",
        "When a snapshot was last taken.",
    ),
    Family("restores", "counter", "restores", "Times the state was restored."),
    Family("restore_seconds", "counter", "restore_seconds", "Time spent restoring."),
    Family("rebalances", "counter", "rebalances", "Rebalances of the group."),
)

VERSION = Family("model_version", "gauge", float, "The number of the last checkpoint.")
LAG = Family("lag_messages", "gauge", float, "Offsets between the position and the end.")


class HealthCollector(Collector):
    """A member that holds no model exports no engine series.

    The engine's counters cover the model's whole life, so a zero before the restore would read
    as that whole life's work done in an instant.
    """

    def __init__(self, health: Health) -> None:
        self.health = health

    def collect(self) -> Iterator[Metric]:
        health = self.health
        statuses = health.statuses
        every_model = (model for status in statuses for model in status.models)
        busiest = sorted(every_model, key=attrgetter("learned"), reverse=True)[:MAX_KEYS]
        engines = [(_label("partition", status.partition), status) for status in statuses]
        models = [(_label("key", model.key), model) for model in busiest]
        lags = [
            ({"topic": topic, "partition": str(partition)}, lag)
            for (topic, partition), lag in health.lag.items()
        ]
        yield from (family.measure(engines) for family in ENGINE)
        yield VERSION.measure(
            [(labels, n) for (labels, _), n in zip(engines, health.versions, strict=False)]
        )
        yield from (family.measure(models) for family in MODEL)
        yield from (family.measure([({}, health)]) for family in PROCESS)
        yield LAG.measure(lags)
        bounds = [*map(floatToGoString, LATENCY_BOUNDS), "+Inf"]
        yield HistogramMetricFamily(
            PREFIX + "latency_seconds",
            "From a message's timestamp to the commit of what was learned from it.",
            buckets=list(zip(bounds, accumulate(health.latency_counts), strict=True)),
            sum_value=health.latency_seconds,
        )


def _label(name: str, value: str | int | None) -> Labels:
    return {} if value is None else {name: _shortened(str(value))}
