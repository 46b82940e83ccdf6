"""Fetch the schemas that messages name, so that the engine can decode them."""

import base64
import http.client
import json
import logging
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from stream_lms.engine.batches import Messages, Schema
from stream_lms.engine.formats.framed.frames import schema_ids, shown
from stream_lms.errors import UserError

from ..backoff import backoffs
from ..redirects import opener_without_redirects
from .options import RegistryOptions

log = logging.getLogger("stream_lms.registry")

TIMEOUT_SECONDS = 5
PULSE_SECONDS = 0.25
UNKNOWN_SECONDS = 10  # for which an id that the registry did not know is not asked for again
MOST_BYTES, MOST_REFERENCES = 2**24, 1000
NO_SUCH_THING = (40401, 40402, 40403)  # a subject, a version, a schema


class Away(Exception):
    """The registry may answer later."""


class Unknown(Exception):
    """The registry itself says that it has no such thing."""


class Registry:
    """With no URL in the options it does nothing. `keys` says whether message keys are read."""

    def __init__(self, options: RegistryOptions, keys: bool = True) -> None:
        self._keys, self._url = keys, ""
        self._schemas: dict[bytes, Schema] = {}
        self._unknown: dict[bytes, float] = {}
        if options.schema_registry is None:
            return
        parts = urlsplit(options.schema_registry)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UserError("--schema-registry takes a URL that starts with http:// or https://.")
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        user = options.schema_registry_username or unquote(parts.username or "")
        password = options.schema_registry_password or unquote(parts.password or "")
        if token := (options.schema_registry_token or "").strip():
            if user or not (token.isascii() and token.isprintable()):
                raise UserError("--schema-registry-token takes one line, and no user name with it.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif user:
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        self._opener = opener_without_redirects(_tls(options))

    def attach(self, messages: Messages, waiting: Callable[[], None] = lambda: None) -> Messages:
        """The messages with their schemas. Blocks while the registry is away.

        `waiting` is called a few times a second meanwhile, and may raise to give up.
        """
        if not self._url:
            return messages
        now = time.monotonic()
        self._unknown = {id_: at for id_, at in self._unknown.items() if now - at < UNKNOWN_SECONDS}
        wanted = schema_ids(messages, self._keys)
        for schema_id in sorted(wanted - self._schemas.keys() - self._unknown.keys()):
            try:
                self._schemas[schema_id] = self._patiently(schema_id, waiting)
            except Unknown:
                self._unknown[schema_id] = time.monotonic()
        found = {id_: self._schemas[id_] for id_ in wanted if id_ in self._schemas}
        return replace(messages, schemas={**(messages.schemas or {}), **found})

    def _patiently(self, schema_id: bytes, waiting: Callable[[], None]) -> Schema:
        waits = backoffs()
        while True:
            try:
                return self._schema(schema_id)
            except Away as error:
                notice = "Waiting for the schema registry at %s: %s."
                backoff = next(waits)
                log.warning(notice, self._url, error, extra={"retry_seconds": backoff})
            for _ in range(round(backoff / PULSE_SECONDS)):
                waiting()
                time.sleep(PULSE_SECONDS)

    def _schema(self, schema_id: bytes) -> Schema:
        answer = self._get(f"schemas/{'guids' if schema_id[0] else 'ids'}/{shown(schema_id)}?")
        kind, references = answer.get("schemaType") or "AVRO", dict[str, str]()
        try:
            self._gather(answer, references, set())
            if kind != "PROTOBUF":
                return Schema(kind, answer["schema"], references)
            from .protoc import compiled

            return Schema(kind, *compiled(answer["schema"], references))
        except ModuleNotFoundError as error:
            raise UserError(
                f"Protobuf messages need the package {error.name}: "
                "pip install 'stream-lms[schemas]'"
            ) from None
        except (Unknown, ValueError, LookupError, RecursionError) as error:
            return Schema(kind, "", fault=f"{error!s:.500}")

    def _gather(self, answer: dict[str, Any], texts: dict[str, str], seen: set[str]) -> None:
        """Add the schemas that this one refers to, each after those that it needs."""
        for reference in answer.get("references") or ():
            if (name := reference["name"]) not in seen:
                seen.add(name)
                if len(seen) > MOST_REFERENCES:
                    raise ValueError(f"it refers to over {MOST_REFERENCES:,} others")
                subject, version = quote(reference["subject"], safe=""), int(reference["version"])
                inner = self._get(f"subjects/{subject}/versions/{version}?deleted=true&")
                self._gather(inner, texts, seen)
                texts[name] = inner["schema"]

    def _get(self, path: str) -> dict[str, Any]:
        url = f"{self._url}/{path}format=serialized"  # which only a Protobuf schema heeds
        request = urllib.request.Request(url, headers=self._headers)
        try:
            try:
                response = self._opener.open(request, timeout=TIMEOUT_SECONDS)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                status, answer = response.status, _object(response.read(MOST_BYTES))
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise UserError(
                    f"The certificate of {self._url} is not trusted ({reason.verify_message}). "
                    "Name its authority with --schema-registry-ca."
                ) from None
            raise Away(reason) from None
        if status == 200 and isinstance(answer.get("schema"), str):
            return answer
        if status == 404 and answer.get("error_code") in NO_SUCH_THING:
            raise Unknown(f"the registry has nothing at {path.partition('?')[0]}")
        if status in (401, 403):
            raise UserError(
                f"The schema registry at {self._url} refused the login (HTTP {status}). "
                "Check --schema-registry-username and its password, or --schema-registry-token."
            )
        # A proxy's 404 says nothing about the schema, so it must not cost the message.
        raise Away(f"its answer (HTTP {status}) is no schema; check the URL")


def _object(body: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(body)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _tls(options: RegistryOptions) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.schema_registry_ca)
        if options.schema_registry_cert:
            context.load_cert_chain(options.schema_registry_cert, options.schema_registry_key, "")
    except OSError as error:
        raise UserError(f"Cannot read the schema registry's certificates: {error}") from None
    return context
