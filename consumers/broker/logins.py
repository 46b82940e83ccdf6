"""Logins without a password of Kafka's own: OAuth's client credentials, and Amazon's IAM."""

import functools
import ipaddress
import ssl
import threading
import time
from base64 import b64encode
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from importlib import import_module
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit
from urllib.request import Request

import msgspec
from kafka.errors import KafkaConnectionError

from stream_lms.errors import UserError

from ..redirects import opener_without_redirects
from .connection import Connection
from .internals.names import AbstractTokenProvider

ANSWER_SECONDS = 10
ANSWER_BYTES = 1 << 20
REFRESH_AT = 0.5  # of a token's life; the client logs in again late in its session


class TokenUnavailable(KafkaConnectionError):  # type: ignore[misc]
    """The token endpoint did not answer. Waiting may help."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """Fetches a token (RFC 6749, section 4.4), and another when half its life has gone."""

    def __init__(
        self, request: Request, context: ssl.SSLContext, extensions: dict[str, str]
    ) -> None:
        self._request, self._extensions = request, extensions
        self._opener = opener_without_redirects(context)
        self._lock = threading.Lock()
        self._token, self._stale_at, self._expires_at = "", 0.0, 0.0

    def token(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._stale_at:
                try:
                    grant = self._fetch()
                except TokenUnavailable:
                    if now < self._expires_at:
                        return self._token
                    raise
                self._token, self._expires_at = grant.access_token, now + grant.expires_in
                self._stale_at = now + REFRESH_AT * grant.expires_in
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _fetch(self) -> _Grant:
        try:
            with self._opener.open(self._request, timeout=ANSWER_SECONDS) as response:
                return msgspec.json.decode(response.read(ANSWER_BYTES), type=_Grant, strict=False)
        except HTTPError as error:
            error.close()
            if error.code >= 500 or error.code == HTTPStatus.TOO_MANY_REQUESTS:
                raise TokenUnavailable(f"--oauth-url answered {error.code}") from None
            raise UserError(
                f"--oauth-url refused to give a token (status {error.code}): check it, "
                "--sasl-username, --sasl-password and --oauth-scope"
            ) from None
        except msgspec.DecodeError:
            raise UserError("--oauth-url answered with something other than a token") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise UserError(
                    f"--oauth-url has a certificate that is not trusted ({cause.verify_message})"
                ) from None
            raise TokenUnavailable(f"no answer from --oauth-url ({cause})") from None


def token_provider(connection: Connection) -> ClientCredentials:
    url, client, secret = connection.oauth_url, connection.sasl_username, connection.sasl_password
    if not (url and client and secret):
        raise UserError(
            "OAUTHBEARER needs --oauth-url, with the client's id in --sasl-username and its "
            "secret in --sasl-password"
        )
    if not _is_private(url):
        raise UserError("--oauth-url must be https://HOST/PATH, so that the secret is encrypted")
    extensions = tuple(connection.oauth_extension.items())
    return _shared(url, client, secret, connection.oauth_scope, connection.tls_ca, extensions)


def _is_private(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and parts.username is None:
            return parts.scheme == "https" or (
                parts.scheme == "http"
                and (
                    parts.hostname == "localhost"
                    or ipaddress.ip_address(parts.hostname).is_loopback
                )
            )
    return False


@functools.lru_cache(maxsize=16)
def _shared(
    url: str,
    client: str,
    secret: str,
    scope: str | None,
    authority: str | None,
    extensions: tuple[tuple[str, str], ...],
) -> ClientCredentials:
    """One for all the clients of a process, so that they use one token."""
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    basic = b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    headers = {"Authorization": f"Basic {basic}", "Accept": "application/json"}
    context = ssl.create_default_context()
    if authority:
        context.load_verify_locations(authority)
    return ClientCredentials(
        Request(url, urlencode(form).encode(), headers), context, dict(extensions)
    )


def check_aws_identity() -> None:
    """kafka-python would take each of these mistakes for a broker that is down."""
    try:
        sessions, faults = map(import_module, ("botocore.session", "botocore.exceptions"))
    except ImportError:
        raise UserError("AWS_MSK_IAM needs the aws extra: pip install botocore") from None
    try:
        session = sessions.Session()
        if not session.get_config_variable("region"):
            raise UserError("AWS_MSK_IAM needs the cluster's region in AWS_DEFAULT_REGION")
        if session.get_credentials() is None:
            raise UserError("AWS_MSK_IAM found no AWS credentials where the AWS CLI looks for them")
    except (faults.BotoCoreError, faults.ClientError) as error:
        raise UserError(f"AWS_MSK_IAM cannot get AWS credentials: {error}") from None
