"""Options of the commands that work on stored state. Import-light, for `--help`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from stream_lms.errors import UserError

TIME_FORM = "an ISO 8601 time, such as 2026-03-01T09:30:00Z"


def parse_time(text: str, need: str) -> int:
    """Unix milliseconds. A time without a zone is UTC, so it means the same on every machine."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise UserError(f"{need} {TIME_FORM}, not {text!r}.") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def spell_time(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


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
    def snapshot_topic_name(self) -> str:
        return f"{self.state_topic_name}-snapshots"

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
    start_at: Annotated[
        str | None,
        Meta(
            description="Where to start when there is no state yet: earliest, latest or an ISO "
            "8601 time. [default: where --start-from was exported, else earliest]"
        ),
    ] = None
    migrate: Annotated[
        bool, Meta(description="Apply changed model options to the stored model.")
    ] = False
    snapshot_every: Annotated[
        float,
        Meta(ge=0, description="Seconds between snapshots, for rollback. 0 keeps none at all."),
    ] = 3600

    def start(self) -> Literal["earliest", "latest"] | int | None:
        """`start_at`, with a time as Unix milliseconds."""
        match self.start_at and self.start_at.lower():
            case None:
                return None
            case "earliest":
                return "earliest"
            case "latest":
                return "latest"
            case text:
                return parse_time(text, "--start-at takes earliest, latest or")


class RollbackOptions(Struct, frozen=True, kw_only=True):
    to: Annotated[
        str, Meta(description="Put back the newest snapshot no later than this ISO 8601 time.")
    ]


class ServeOptions(Struct, frozen=True, kw_only=True):
    """Where the server listens, and whom it answers."""

    port: Annotated[
        int, Meta(ge=0, le=65535, description="Port to listen on; 0 takes a free one.")
    ] = 8080
    host: Annotated[
        str, Meta(min_length=1, description="Address to listen on. Any but loopback needs --token.")
    ] = "127.0.0.1"
    token: Annotated[
        str | None,
        Meta(
            description="Bearer token that /predict asks for. Best given as STREAM_LMS_TOKEN.",
            extra={"secret": True},
        ),
    ] = None
    allow_anonymous: Annotated[
        bool, Meta(description="Answer anyone who can reach --host, without a token.")
    ] = False

    def __repr__(self) -> str:
        return f"ServeOptions(host={self.host!r}, port={self.port}, ...)"
