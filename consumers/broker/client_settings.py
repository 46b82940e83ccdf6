"""Turn a `Connection` into kafka-python's settings, and vet the user's own."""

import difflib
import ssl
from typing import Any

import msgspec
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from stream_lms.errors import UserError

from . import logins
from .connection import Connection

DEFAULTS = {
    **KafkaAdminClient.DEFAULT_CONFIG,
    **KafkaProducer.DEFAULT_CONFIG,
    **KafkaConsumer.DEFAULT_CONFIG,
}

# kafka-python's defaults for these lose, repeat or invent records without a word.
SAFE = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    "check_crcs": True,
    "allow_auto_create_topics": False,
    "acks": -1,
}
GUARDED = {*SAFE, "retries", "transactional_id", "max_in_flight_requests_per_connection"}

OPTIONS = {
    "bootstrap_servers": "--bootstrap",
    "group_id": "--group",
    "compression_type": "--compression",
    "security_protocol": "--tls and --sasl-username",
    "ssl_cafile": "--tls-ca",
    "ssl_certfile": "--tls-cert",
    "ssl_keyfile": "--tls-key",
    "ssl_password": "--tls-key-password",
    "sasl_mechanism": "--sasl-mechanism",
    "sasl_plain_username": "--sasl-username",
    "sasl_plain_password": "--sasl-password",
}

# The rest take Python objects, or are not applied to the TLS context that we build.
TYPES: dict[str, type] = {
    **{name: type(value) for name, value in DEFAULTS.items() if type(value) in (bool, int, str)},
    **dict.fromkeys(("api_version", "group_instance_id", "proxy_url"), str),
}
del TYPES["max_poll_records"]  # we poll whole fetches


def settings_for(client: Any, connection: Connection, tuning: dict[str, Any]) -> dict[str, Any]:
    """Our tuning, then the user's settings, then what nobody may change."""
    given = dict(_vetted(name, text) for name, text in connection.client_setting.items())
    settings = {
        "bootstrap_servers": _addresses(connection.bootstrap),
        "compression_type": None if connection.compression == "none" else connection.compression,
        "enable_idempotence": True,
        **tuning,
        **given,
        **_security(connection, given.get("ssl_check_hostname", True)),
        **SAFE,
    }
    if not settings["enable_idempotence"] and client is KafkaProducer:
        if settings.get("transactional_id"):
            raise UserError("State in Kafka needs enable_idempotence: without it, use --state-dir.")
        settings["max_in_flight_requests_per_connection"] = 1  # so that a retry keeps the order
    if "delivery_timeout_ms" not in given:
        delivery = settings.get("delivery_timeout_ms", DEFAULTS["delivery_timeout_ms"])
        settings["delivery_timeout_ms"] = max(delivery, 2 * settings.get("request_timeout_ms", 0))
    if "group_id" not in settings:
        settings.pop("group_instance_id", None)
    return {name: value for name, value in settings.items() if name in client.DEFAULT_CONFIG}


def _addresses(bootstrap: str) -> list[str]:
    addresses = [address.strip() for address in bootstrap.split(",")]
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 1 << 16) or {"/", "@"} & set(host):
            raise UserError("--bootstrap takes HOST:PORT with commas between, as in kafka:9092")
    return addresses


def _vetted(spelling: str, text: str) -> tuple[str, Any]:
    """One of the user's settings, typed. Errors leave out the value, which may be a secret."""
    name = spelling.strip().lower().replace(".", "_").replace("-", "_")
    if name in GUARDED:
        raise UserError(f"client setting {name} is fixed, so that no record is lost or repeated")
    if name in OPTIONS:
        raise UserError(f"client setting {name} has its own option: use {OPTIONS[name]}")
    if name not in TYPES:
        close = difflib.get_close_matches(name, {*TYPES, *OPTIONS} - GUARDED, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise UserError(f"{spelling!r} is not a kafka-python setting that can be passed on{hint}")
    try:
        if name == "api_version":
            return name, tuple(map(int, text.split(".")))
        return name, msgspec.convert(text, TYPES[name], strict=False)
    except ValueError:
        kind = {bool: "true or false", int: "a whole number", str: "a version such as 2.3"}
        raise UserError(f"client setting {name} takes {kind[TYPES[name]]}") from None


def _security(connection: Connection, check_hostname: bool) -> dict[str, Any]:
    mechanism, named = connection.sasl_mechanism, connection.sasl_username is not None
    if named != (connection.sasl_password is not None):
        raise UserError("--sasl-username and --sasl-password go together")
    if connection.oauth_url and mechanism != "OAUTHBEARER":
        raise UserError("--oauth-url needs --sasl-mechanism OAUTHBEARER")
    if mechanism == "AWS_MSK_IAM":
        if named or connection.tls is False:
            raise UserError("AWS_MSK_IAM needs TLS, and takes no --sasl-username")
        logins.check_aws_identity()
    login = named or mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")
    if connection.tls_key and not connection.tls_cert:
        raise UserError("--tls-key needs --tls-cert")
    certificates = bool(connection.tls_ca or connection.tls_cert)
    if certificates and connection.tls is False:
        raise UserError("--no-tls contradicts --tls-ca and --tls-cert")
    tls = (login or certificates) if connection.tls is None else connection.tls
    return {
        "security_protocol": ("SASL_" if login else "") + ("SSL" if tls else "PLAINTEXT"),
        "ssl_context": _tls_context(connection, check_hostname) if tls else None,
        "sasl_mechanism": mechanism if login else None,
        "sasl_oauth_token_provider": (
            logins.token_provider(connection) if mechanism == "OAUTHBEARER" else None
        ),
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": connection.sasl_password,
    }


def _tls_context(connection: Connection, check_hostname: bool) -> ssl.SSLContext:
    """Built here, because kafka-python takes an unreadable file for a broker that is down."""
    try:
        context = ssl.create_default_context(cafile=connection.tls_ca)
    except OSError as error:
        raise UserError(f"cannot read --tls-ca {connection.tls_ca}: {error.strerror}") from None
    context.check_hostname = check_hostname
    if connection.tls_cert:
        try:
            # With no password at all, OpenSSL would prompt on the terminal.
            password = connection.tls_key_password or ""
            context.load_cert_chain(connection.tls_cert, connection.tls_key, password)
        except OSError as error:
            raise UserError(
                f"cannot load --tls-cert {connection.tls_cert} and its key ({error.strerror}): "
                "check the files, --tls-key and --tls-key-password"
            ) from None
    return context
