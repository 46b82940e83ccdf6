"""Changes to kafka-python's network layer.

It retries a refused login until a timeout that hides the cause. It reconnects at once, without end,
to a link that accepts and closes. It spends the whole bootstrap on one frozen broker. And it reads
4 KB at a time, waiting for the GIL after each, so a fetch stands still while a batch is learned.
"""

import functools
import ssl
import time
import weakref
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.frame import KafkaBytes

from stream_lms.errors import UserError

READ_BYTES = 1 << 16  # more than a TLS record, whose remainder would not wake the selector
TLS_ALERT_AS_LENGTH = "Invalid frame length: 3525"  # the bytes 15 03 03 00, or 15 03 01 00
IMPATIENT_MS = 2_500  # for a bootstrap address, while there are others to try
SHUNNED_SECONDS = 60
SETUP_MS = 4_000  # for any other connection, doubled after each failure; no client has this setting

_failed_at: dict[
    tuple[str, int], float
] = {}  # by bootstrap address, for all of a process's clients


class Manager(KafkaConnectionManager):  # type: ignore[misc]
    """Fails the bootstrap with a `UserError` as soon as retrying is of no use."""

    def __init__(self, *arguments: Any, **config: Any) -> None:
        super().__init__(*arguments, **config)
        self._addresses = self.cluster.bootstrap_brokers()
        self.cluster.bootstrap_brokers = functools.partial(_promising, self._addresses)

    def get_connection(self, node_id: Any, timeout_ms: float | None = None, **options: Any) -> Any:
        if self.cluster.is_bootstrap(node_id) and len(_unshunned(self._addresses)) > 1:
            timeout_ms = min(timeout_ms or IMPATIENT_MS, IMPATIENT_MS)
        return super().get_connection(node_id, timeout_ms, **options)

    async def _connect(
        self, node: Any, conn: Any, reset_backoff_on_connect: bool = True, **options: Any
    ) -> None:
        await super()._connect(node, conn, reset_backoff_on_connect=False, **options)
        succeeded = conn.init_future.succeeded()
        if reset_backoff_on_connect:  # the base class takes a failed handshake for a success
            (self.reset_backoff if succeeded else self.update_backoff)(node.node_id)
        if self.cluster.is_bootstrap(node.node_id) and not self.bootstrapped and not succeeded:
            _failed_at[node.host, node.port] = time.monotonic()
            refusal = self._refusal(conn.init_future.exception)
            if refusal:
                self._auth_failures[node.node_id] = UserError(
                    f"Kafka at {node.host}:{node.port} {refusal}"
                )

    def _refusal(self, error: BaseException | None) -> str | None:
        user, mechanism = self.config["sasl_plain_username"], self.config["sasl_mechanism"]
        cause = error and (error.__context__ or next(iter(error.args), None))
        if isinstance(error, errors.SaslAuthenticationFailedError):
            if mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
                return f"refused the {mechanism} login: check what this identity is allowed"
            return f"refused the user name or password of {user!r} ({mechanism})"
        if isinstance(error, errors.UnsupportedSaslMechanismError):
            return f"does not offer {mechanism}: choose another --sasl-mechanism"
        if isinstance(error, errors.IllegalSaslStateError):
            return "takes no login on this port: leave out --sasl-username"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"has a certificate that is not trusted ({cause.verify_message}): see --tls-ca"
        if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or ""):
            return f"refused the TLS handshake ({cause.reason}): see --tls-cert"
        if TLS_ALERT_AS_LENGTH in str(error):
            return "expects TLS: add --tls"
        if "Unable to decode response" in str(error):  # librdkafka's embedded cluster, for one
            return "cannot agree on a protocol version: try --client-setting api_version=2.3"
        return None

    async def _build_transport(self, node: Any, **options: Any) -> Any:
        transport = await super()._build_transport(node, **options)
        transport._sock_recv = functools.partial(_receive, weakref.proxy(transport))
        return transport


def _unshunned(addresses: list[Any]) -> list[Any]:
    since = time.monotonic() - SHUNNED_SECONDS
    return [node for node in addresses if _failed_at.get((node.host, node.port), since) <= since]


def _promising(addresses: list[Any]) -> list[Any]:
    """Those that have not failed lately, or else the one that failed longest ago."""
    return _unshunned(addresses) or [min(addresses, key=lambda n: _failed_at[n.host, n.port])]


def open_network(config: dict[str, Any]) -> tuple[KafkaNetClient, Manager]:
    """What a client takes as its `kafka_client`, and the manager inside, not yet bootstrapped."""
    selector = NetworkSelector(**config)
    manager = Manager(selector, socket_connection_setup_timeout_ms=SETUP_MS, **config)
    return KafkaNetClient(selector, manager), manager


class _Frame(KafkaBytes):  # type: ignore[misc]
    def read(self, nbytes: int | None = None) -> Any:
        """The decoder takes the whole rest at once, which need not be copied."""
        return memoryview(self)[self.tell() :] if nbytes is None else super().read(nbytes)


def _receive(transport: Any) -> tuple[bytes, Exception | None]:
    """Read a long response straight into its buffer, but for the byte that completes it."""
    sock, frame = transport._sock, transport.get_protocol().parser._rbuffer
    try:
        if frame is not None:
            frame.__class__ = _Frame
            while (room := memoryview(frame)[frame.tell() : -1]) and (got := sock.recv_into(room)):
                frame.seek(frame.tell() + got)
        data = sock.recv(READ_BYTES)
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return b"", None
    except OSError as cause:
        return b"", errors.KafkaConnectionError(cause)
    return data, None if data else errors.KafkaConnectionError("socket disconnected")
