"""Options of `consume` and `export`. Import-light, because `--help` is built from them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class StateOptions(Struct, frozen=True, kw_only=True):
    """Whose state, and where it is kept."""

    topic: Annotated[str, Meta(min_length=1, description="Topic of events to learn from.")]
    group: Annotated[
        str | None,
        Meta(description="Consumer group, which names the model. [default: stream-lms-TOPIC]"),
    ] = None
    state_topic: Annotated[
        str | None,
        Meta(description="Compacted topic that holds the state. [default: GROUP-state]"),
    ] = None
    state_dir: Annotated[
        str | None,
        Meta(
            description="Keep the state in this folder instead of in Kafka: "
            "one process, outputs at least once."
        ),
    ] = None

    @property
    def group_id(self) -> str:
        return self.group or f"stream-lms-{self.topic}"

    @property
    def state_topic_name(self) -> str:
        return self.state_topic or f"{self.group_id}-state"

    @property
    def state_place(self) -> str:
        if self.state_dir is not None:
            return f"folder {self.state_dir!r}"
        return f"topic {self.state_topic_name!r}"

    @property
    def afresh(self) -> str:
        """The sentence that ends every refusal of stored state."""
        if self.state_dir is not None:
            return "To start afresh, use a new --state-dir."
        also = " and --state-topic" if self.state_topic else ""
        return f"To start afresh, use a new --group{also}."


class ConsumeOptions(StateOptions, frozen=True, kw_only=True):
    """What to read and write, and how to run."""

    label_topic: Annotated[
        str | None, Meta(description="Topic of late labels, joined to events by --id.")
    ] = None
    output_topic: Annotated[
        str | None, Meta(description="Topic to write a prediction to for each event.")
    ] = None
    output_format: Annotated[
        Literal["json", "arrow"],
        Meta(description="A JSON object for each prediction, or Arrow IPC messages of many."),
    ] = "json"
    dead_letter_topic: Annotated[
        str | None, Meta(description="Topic to copy rejected messages to, with the reason.")
    ] = None
    scale_out: Annotated[
        bool,
        Meta(description="Spread keyed models over the group. Needs a topic partitioned by --key."),
    ] = False
    until_end: Annotated[
        bool, Meta(description="Stop at the end that the topics had at the start.")
    ] = False
    skip_lost: Annotated[
        bool,
        Meta(description="Go on from the oldest record when unread ones have aged out."),
    ] = False
    metrics_port: Annotated[
        int | None,
        Meta(description="Serve /metrics, /healthz and /readyz on this port."),
    ] = None
    metrics_host: Annotated[str, Meta(description="Address the metrics bind to.")] = "127.0.0.1"
    start_from: Annotated[
        str | None, Meta(description="Saved model to start from when there is no state yet.")
    ] = None
