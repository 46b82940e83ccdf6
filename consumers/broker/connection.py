"""Options for reaching Kafka, and of `produce` and `record`. Import-light, for `--help`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

SECRET = {"secret": True}


class Connection(Struct, frozen=True, kw_only=True):
    """Where the cluster is, and how to log in."""

    bootstrap: Annotated[
        str, Meta(min_length=1, description="Brokers, as HOST:PORT with commas between.")
    ]
    tls: Annotated[
        bool | None,
        Meta(description="Encrypt. [default: on with a user name or a certificate, else off]"),
    ] = None
    tls_ca: Annotated[
        str | None, Meta(description="PEM file of authorities to trust. [default: the system's]")
    ] = None
    tls_cert: Annotated[str | None, Meta(description="PEM file of the client certificate.")] = None
    tls_key: Annotated[
        str | None, Meta(description="PEM file of its key, unless --tls-cert holds it.")
    ] = None
    tls_key_password: Annotated[
        str | None, Meta(description="Password of that key.", extra=SECRET)
    ] = None
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"],
        Meta(description="How to log in."),
    ] = "PLAIN"
    sasl_username: Annotated[str | None, Meta(description="User name to log in with.")] = None
    sasl_password: Annotated[
        str | None,
        Meta(description="Its password. Best given as STREAM_LMS_SASL_PASSWORD.", extra=SECRET),
    ] = None
    oauth_url: Annotated[
        str | None,
        Meta(
            description="Token endpoint for OAUTHBEARER. The user name and password are the "
            "client's id and secret."
        ),
    ] = None
    oauth_scope: Annotated[str | None, Meta(description="Scope to ask it for.")] = None
    oauth_extension: Annotated[
        dict[str, str], Meta(description="SASL extension to send with the token, as NAME=VALUE.")
    ] = {}
    compression: Annotated[
        Literal["none", "gzip", "snappy", "lz4", "zstd"],
        Meta(description="Codec for what is written. All of them are read."),
    ] = "none"
    client_setting: Annotated[
        dict[str, str],
        Meta(description="Any other kafka-python setting, as NAME=VALUE.", extra=SECRET),
    ] = {}

    def __repr__(self) -> str:
        return f"Connection(bootstrap={self.bootstrap!r}, ...)"

    def __rich_repr__(self) -> Iterator[tuple[str, str]]:  # type: ignore[override]
        yield "bootstrap", self.bootstrap


class ProduceOptions(Struct, frozen=True, kw_only=True):
    """Where a file's rows go, and in what form."""

    topic: Annotated[str, Meta(min_length=1, description="Topic to write. Created if absent.")]
    key: Annotated[
        str | None, Meta(description="Column that keys each message and picks its partition.")
    ] = None
    message_format: Annotated[
        Literal["json", "arrow"],
        Meta(description="A JSON object for each row, or Arrow IPC messages of many rows."),
    ] = "json"
    rate: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Rows to send a second. [default: as fast as possible]"),
    ] = None
    partitions: Annotated[
        int, Meta(ge=1, description="Partitions of the topic, if it has to be created.")
    ] = 1


class RecordOptions(Struct, frozen=True, kw_only=True):
    """What to record, and for how long."""

    topic: Annotated[str, Meta(min_length=1, description="Topic to record, from its start.")]
    label_topic: Annotated[
        str | None, Meta(description="Topic of late labels to record with it.")
    ] = None
    until_end: Annotated[
        bool, Meta(description="Stop at the end that the topics had at the start.")
    ] = False
