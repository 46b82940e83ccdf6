"""What to learn and how: the options that `replay` and `consume` share."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ..errors import UserError

MESSAGE_KEY = "@key"
ColumnType = Literal["number", "category", "time"]

# Passed to the model's constructor when they are set.
MODEL_PARAMETERS = (
    *("step", "momentum", "l1", "l2", "lp", "p", "loss", "quantile", "forgetting"),
    *("window", "process_noise", "robust", "early_stop"),
    *("scale", "fit_intercept", "diagnose", "confidence", "horizon", "max_features"),
    "max_terms",
)
# These may change between runs of one stored model.
LIMITS = (
    *("max_categories", "max_columns", "max_keys", "max_memory", "max_message_bytes"),
    *("max_features", "max_waiting", "key_idle", "target_range"),
)


class SettingsDiffer(UserError):
    """The options are not those that a stored model was learned with."""


class Job(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A model parameter left as None takes the model's own default."""

    target: Annotated[str, Meta(description="The field to predict.")]
    model: Annotated[
        Literal["adaptive", "lms", "rls", "l1"], Meta(description="The update rule.")
    ] = "adaptive"

    step: Annotated[
        float | Literal["auto"] | None, Meta(description="Step size, or auto (lms, l1).")
    ] = None
    momentum: Annotated[float | None, Meta(description="Momentum, below 1 (lms, l1).")] = None
    l1: Annotated[float | None, Meta(description="Lasso penalty (lms, l1).")] = None
    l2: Annotated[
        float | Literal["auto"] | None, Meta(description="Ridge penalty, or auto (lms, l1, rls).")
    ] = None
    lp: Annotated[float | None, Meta(description="Strength of a p-norm penalty (lms, l1).")] = None
    p: Annotated[float | None, Meta(description="The p of the p-norm penalty (lms, l1).")] = None
    loss: Annotated[
        Literal["squared", "huber", "logistic", "poisson"] | None,
        Meta(description="The loss to minimise (lms, which logistic and poisson choose)."),
    ] = None
    quantile: Annotated[float | None, Meta(description="The quantile to predict (l1).")] = None
    forgetting: Annotated[
        float | None, Meta(description="Weight kept by the past at each row, up to 1 (rls).")
    ] = None
    window: Annotated[int | None, Meta(description="Fit only this many latest rows (rls).")] = None
    process_noise: Annotated[
        float | None, Meta(description="How far the weights wander at each row (rls).")
    ] = None
    robust: Annotated[bool | None, Meta(description="Give outliers less weight (rls).")] = None
    early_stop: Annotated[
        bool | None, Meta(description="Stop learning at stage III until a drift (lms, l1).")
    ] = None
    scale: Annotated[bool | None, Meta(description="Standardise features (lms, l1).")] = None
    fit_intercept: Annotated[
        bool | None, Meta(description="Learn an intercept (lms, l1, rls).")
    ] = None
    diagnose: Annotated[bool | None, Meta(description="Work out the stage and loss parts.")] = None
    confidence: Annotated[
        float | None, Meta(description="The share of targets that an interval should hold.")
    ] = None
    horizon: Annotated[
        int | None, Meta(description="Predict each row this many rows before it is learned.")
    ] = None
    max_terms: Annotated[
        int | None,
        Meta(description="Most terms that the model may choose; 32, or 0 with --key (adaptive)."),
    ] = None

    envelope: Annotated[
        Literal["connect", "debezium"] | None,
        Meta(description="Learn the row inside Kafka Connect's or Debezium's envelope."),
    ] = None
    features: Annotated[
        tuple[str, ...], Meta(description="Learn from these fields only. Nested: a.b.")
    ] = ()
    ignore: Annotated[tuple[str, ...], Meta(description="Leave these fields out.")] = ()
    types: Annotated[
        dict[str, ColumnType],
        Meta(description="How to take a field: FIELD=number, FIELD=category or FIELD=time."),
    ] = {}
    basis: Annotated[
        dict[str, str],
        Meta(description="Expand a numeric field: FIELD=poly:3, FIELD=fourier:24:2 and so on."),
    ] = {}
    missing: Annotated[
        tuple[str, ...], Meta(description="Values that mean missing, such as -200.")
    ] = ()
    time_format: Annotated[
        str | None,
        Meta(
            description="One more spelling of times, as strptime takes it: %d%m%Y, or %s for "
            "Unix time."
        ),
    ] = None
    target_range: Annotated[
        tuple[float, float] | None,
        Meta(description="LOW,HIGH: reject a row whose target lies outside them."),
    ] = None
    weight: Annotated[str | None, Meta(description="The field with each row's weight.")] = None

    key: Annotated[
        str | None,
        Meta(description="Learn a model for each value of this field; @key is the message key."),
    ] = None
    key_idle: Annotated[
        float | None,
        Meta(description="Forget a key after this many seconds of message time without an event."),
    ] = None
    id: Annotated[
        str | None,
        Meta(description="The field that joins a late label to its event; @key is allowed."),
    ] = None

    max_categories: Annotated[
        int, Meta(ge=1, description="Most values of one text field that have an effect.")
    ] = 1_000_000
    max_columns: Annotated[int, Meta(ge=1, description="Most distinct fields.")] = 5_000
    max_features: Annotated[
        int | None, Meta(description="Most features; each model has a default of its own.")
    ] = None
    max_keys: Annotated[int, Meta(ge=1, description="Most keys.")] = 1_000_000
    max_memory: Annotated[int, Meta(ge=1, description="Most megabytes of keyed models.")] = 4096
    max_message_bytes: Annotated[int, Meta(ge=1, description="Largest message.")] = 16 * 2**20
    max_waiting: Annotated[
        int, Meta(ge=1, description="Most events and labels that wait for each other.")
    ] = 1_000_000

    def __post_init__(self) -> None:
        if self.model == "adaptive" and self.loss in ("logistic", "poisson"):
            msgspec.structs.force_setattr(self, "model", "lms")
        roles = {"--key": self.key, "--id": self.id, "--weight": self.weight}
        for option, name in roles.items():
            if name == self.target:
                raise UserError(f"{name!r} cannot be both --target and {option}.")
        for option, names in (("--features", self.features), ("--ignore", self.ignore)):
            if self.target in names:
                raise UserError(f"The target {self.target!r} cannot be in {option}.")
        if both := sorted({*self.features, *self.types, *self.basis} & {*self.ignore}):
            raise UserError(f"{both[0]!r} is in --ignore and also in another option.")
        if self.key_idle is not None and (self.key is None or not self.key_idle > 0):
            raise UserError("--key-idle needs --key and a time above 0.")
        if self.target_range and not self.target_range[0] < self.target_range[1]:
            raise UserError("--target-range needs LOW,HIGH with LOW below HIGH.")
        if self.id and (self.horizon or 1) > 1:
            raise UserError("--id knows how late each label is, so leave out --horizon.")

    def parameters(self) -> dict[str, Any]:
        """The model parameters that were set."""
        values = {name: getattr(self, name) for name in MODEL_PARAMETERS}
        return {name: value for name, value in values.items() if value is not None}


def flag(field: str) -> str:
    """A field's name on the command line."""
    return "--" + field.replace("_", "-")
