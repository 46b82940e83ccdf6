"""A mock schema registry on loopback, with as much of Confluent's interface as clients use."""

import json
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient

from stream_lms.consumers.registry.client import Registry
from stream_lms.consumers.registry.options import RegistryOptions


class MockRegistry:
    def __init__(self, certificate=None, key=None):
        """With a certificate it speaks TLS, and wants the same certificate from its clients."""
        self.schemas, self.asked = [], []
        self.authorization = None  # the header that a request must have
        self.failures = []  # statuses to answer with first; None drops the connection
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_cert_chain(certificate, key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def confluent_client(self):
        return SchemaRegistryClient({"url": self.url})

    def our_client(self, **options):
        named = {f"schema_registry_{name}": value for name, value in options.items()}
        return Registry(RegistryOptions(schema_registry=self.url, **named))

    def register(self, subject, **schema):
        versions = [s for s in self.schemas if s["subject"] == subject]
        if known := next((s for s in versions if s["schema"] == schema["schema"]), None):
            return known
        number = len(self.schemas) + 1
        names = {"id": number, "guid": str(uuid.UUID(int=number)), "version": len(versions) + 1}
        self.schemas.append(schema | names | {"subject": subject})
        return self.schemas[-1]

    def answer(self, path, body):
        match [unquote(part) for part in urlsplit(path).path.split("/")[1:]]:
            case ["subjects", subject, *_] if body:
                return self.register(subject, **body)
            case ["subjects", subject, "versions", version]:
                wanted = {"subject": subject, "version": version}
            case ["schemas", "ids" | "guids" as kind, name]:
                wanted = {kind[:-1]: name}
            case _:
                return None
        return next((s for s in self.schemas if all(str(s[k]) == wanted[k] for k in wanted)), None)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server.registry
        registry.asked.append(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if registry.failures:
            status, answer = registry.failures.pop(0), "Try later"
        elif registry.authorization not in (None, self.headers["Authorization"]):
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        elif answer := registry.answer(self.path, body):
            status = 200
        else:
            status, answer = 404, {"error_code": 40403, "message": "Schema not found"}
        if status is not None:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
