"""The HTTP endpoint: /metrics, /healthz and /readyz."""

import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from stream_lms.errors import UserError

from .health import Health
from .metrics import HealthCollector

STUCK_AFTER_SECONDS = 120
# A standby is ready: otherwise a rolling restart would wait on it for ever.
READY_PHASES = ("learning", "standby")


@contextmanager
def serve(health: Health, host: str = "127.0.0.1", port: int = 0) -> Iterator[int]:
    """Answer from a background thread while the block runs. Yields the port; 0 picks a free one."""
    try:
        server = _Server(host, port)
    except (OSError, OverflowError, UnicodeError) as error:
        raise UserError(
            f"Cannot serve metrics on {host}:{port}: {getattr(error, 'strerror', error)}. "
            "Choose another --metrics-port or --metrics-host."
        ) from error
    server.set_app(_application(health))
    thread = threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True)
    with server:
        thread.start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _application(health: Health) -> WSGIApplication:
    registry = CollectorRegistry()
    registry.register(HealthCollector(health))
    ProcessCollector(registry=registry)
    metrics: WSGIApplication = make_wsgi_app(registry)
    started = time.time()

    def answer(path: str) -> tuple[HTTPStatus, str]:
        if path not in ("/healthz", "/readyz"):
            return HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz"
        phase, silence = health.phase, time.time() - (health.heartbeat or started)
        if silence > STUCK_AFTER_SECONDS:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"stuck for {silence:.0f} s while {phase}"
        if path == "/readyz" and phase not in READY_PHASES:
            return HTTPStatus.SERVICE_UNAVAILABLE, phase
        return HTTPStatus.OK, phase

    def application(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            return metrics(request, start_response)
        status, text = answer(request["PATH_INFO"])
        start_response(f"{status.value} {status.phrase}", [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]

    return application


class _Handler(WSGIRequestHandler):
    timeout = 10  # a client that connects and says nothing must not keep its thread

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not news."""


class _Server(ThreadingWSGIServer):
    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        """Only a client's time-out or hang-up ends here; wsgiref reports the application's."""
