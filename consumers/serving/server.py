"""`stream-lms serve`: the HTTP server."""

import asyncio
import hmac
import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import msgspec
import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stream_lms.errors import UserError

from ..options import ServeOptions
from . import openapi
from .metrics import Traffic, registry_of
from .model import NotReady, ServedModel
from .openapi import BODY_BYTES, BODY_SECONDS, MOST_ROWS

log = logging.getLogger("stream_lms.serve")
# aiohttp logs a malformed request with its bytes, which may hold a token.
_QUIET = logging.Logger("aiohttp", logging.CRITICAL + 1)

IDLE_SECONDS = 75  # a connection without a whole request; longer than load balancers keep theirs
DRAIN_SECONDS = 10
JSON = "application/json"

_decode = msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]]).decode
_encode = msgspec.json.Encoder().encode


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str, **headers: str) -> None:
        self.status, self.reason, self.headers = status, reason, headers

    def response(self) -> web.Response:
        body = _encode({"error": self.reason.encode(errors="replace").decode()})
        headers = {name.replace("_", "-"): value for name, value in self.headers.items()}
        return web.Response(body=body, status=self.status, content_type=JSON, headers=headers)


class Handlers:
    def __init__(self, model: ServedModel, token: str | None) -> None:
        self._model, self._token, self._traffic = model, token and token.encode(), Traffic()
        self._registry = registry_of(model, self._traffic)
        self._description = openapi.document(secured=bool(token))

    def application(self) -> web.Application:
        application = web.Application(client_max_size=BODY_BYTES)
        application.router.add_post("/predict", self.predict)
        for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", "/docs"):
            application.router.add_get(path, getattr(self, path[1:].removesuffix(".json")))
        return application

    async def predict(self, request: web.Request) -> web.Response:
        began = time.perf_counter()
        try:
            if self._token:
                self._check_token(request, self._token)
            shares = bool(request.query_string) and _wants_shares(request)
            answers = self._answer(await _body(request), shares)
            response = web.Response(body=_encode(answers), content_type=JSON)
        except Refusal as refusal:
            response = refusal.response()
        except Exception:
            log.exception("A request failed.")
            response = Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "See the server's log.").response()
        self._traffic.count(response.status, time.perf_counter() - began)
        return response

    def _check_token(self, request: web.Request, token: bytes) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="surrogateescape"), token)
        if not matches or scheme.lower() != "bearer":
            reason = "Send the server's token as 'Authorization: Bearer TOKEN'."
            raise Refusal(HTTPStatus.UNAUTHORIZED, reason, WWW_Authenticate="Bearer")

    def _answer(self, body: bytes, shares: bool) -> Any:
        try:
            rows = _decode(body)
        except msgspec.ValidationError as error:
            reason = f"Send a JSON object, or a list of them. {error}."
            raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, reason) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"The body is not JSON: {error}.") from None
        try:
            if isinstance(rows, dict):
                answer = self._model.predict(rows, shares=shares)
                self._traffic.rows += 1
                return answer
            if len(rows) > MOST_ROWS:
                reason = f"A request may have {MOST_ROWS:,} rows, and this has {len(rows):,}."
                raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
            answers = self._model.predict_many(rows, shares=shares)
        except NotReady as error:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error), Retry_After="1") from None
        except UserError as error:
            raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None
        except RecursionError:
            raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, "A row is nested too deeply.") from None
        self._traffic.rows += len(answers)
        return answers

    async def healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readyz(self, request: web.Request) -> web.Response:
        """A stale model is ready: if Kafka is away, every copy is as stale."""
        if self._model.ready:
            return web.Response(text="serving\n")
        return web.Response(text="no model yet\n", status=HTTPStatus.SERVICE_UNAVAILABLE)

    async def metrics(self, request: web.Request) -> web.Response:
        page = generate_latest(self._registry)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def openapi(self, request: web.Request) -> web.Response:
        return web.Response(body=_encode(self._description), content_type=JSON)

    async def docs(self, request: web.Request) -> web.Response:
        return web.Response(text=openapi.page(self._description), content_type="text/html")


def _wants_shares(request: web.Request) -> bool:
    match [(name, value.lower()) for name, value in request.query.items()]:
        case [] | [("shares", "false" | "0")]:
            return False
        case [("shares", "true" | "1" | "")]:
            return True
    raise Refusal(HTTPStatus.BAD_REQUEST, "The only parameter is shares=true or shares=false.")


async def _body(request: web.Request) -> bytes:
    try:
        if (declared := request.content_length or 0) > BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(BODY_BYTES, declared)
        if declared and request.content.is_eof():  # it came with its headers, so needs no timer
            return request.content.read_nowait()
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        reason = f"A request may have {BODY_BYTES:,} bytes."
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason) from None
    except TimeoutError:
        reason = f"The body did not come within {BODY_SECONDS} s."
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, reason, Connection="close") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(HTTPStatus.BAD_REQUEST, "The body was cut short or malformed.") from None


def listen(options: ServeOptions) -> socket.socket:
    """A bound socket, or a refusal to face the network without a token."""
    if options.token is not None and not options.token.strip():
        raise UserError("--token is empty.")
    try:
        family, *_, address = socket.getaddrinfo(
            options.host, options.port, type=socket.SOCK_STREAM
        )[0]
        local = ipaddress.ip_address(address[0]).is_loopback
        if not (local or options.token or options.allow_anonymous):
            raise UserError(
                f"--host {options.host} can be reached from other machines. Set STREAM_LMS_TOKEN, "
                "or give --allow-anonymous to answer anyone."
            )
        return socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {options.host}:{options.port}: {getattr(error, 'strerror', error)}. "
            "Choose another --port or --host."
        ) from error


@contextmanager
def serving(
    model: ServedModel, listener: socket.socket, token: str | None = None
) -> Iterator[None]:
    """Answer from a background thread while the block runs, then finish the requests in hand."""
    runner = web.AppRunner(
        Handlers(model, token and token.strip()).application(),
        access_log=None,
        logger=_QUIET,
        auto_decompress=False,
        keepalive_timeout=IDLE_SECONDS,
        shutdown_timeout=DRAIN_SECONDS,
    )
    loop = uvloop.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener, backlog=1024).start())
    thread = threading.Thread(target=loop.run_forever, name="server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
