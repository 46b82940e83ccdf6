"""What the server promises: its limits, as an OpenAPI document and as a page made from that."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from .model import Answer

BODY_BYTES = 4 << 20
MOST_ROWS = 10_000
BODY_SECONDS = 10

RESPONSES = {
    200: "An answer for the row, or a list with one for each row.",
    400: "The body is not JSON, or a parameter is wrong.",
    401: "The bearer token is missing or wrong.",
    408: f"The body took over {BODY_SECONDS} seconds to come.",
    413: f"The request has over {BODY_BYTES:,} bytes or {MOST_ROWS:,} rows.",
    422: "A row is not an object, or is one that the consumer would reject.",
    503: "There is no model yet.",
}


class Problem(msgspec.Struct):
    """Why a request was refused."""

    error: str


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
    return {"oneOf": [schema, {"type": "array", "items": schema, "maxItems": MOST_ROWS}]}


def _text(summary: str, responses: dict[str, str]) -> dict[str, Any]:
    described = {code: {"description": text} for code, text in responses.items()}
    return {"get": {"summary": summary, "responses": described}}


def document(secured: bool) -> dict[str, Any]:
    place = "#/components/schemas/{name}"
    (answer, problem), schemas = msgspec.json.schema_components(
        [Answer, Problem], ref_template=place
    )
    row = {"type": "object", "description": "An event, with the fields of the topic's messages."}
    shares = {"name": "shares", "in": "query", "schema": {"type": "boolean", "default": False}}
    predict = {
        "operationId": "predict",
        "summary": "Predict the target of a row, or of each in a list. Nothing is learned.",
        "parameters": [shares | {"description": "Also give each feature's part."}],
        "requestBody": {"required": True, **_json(_one_or_many(row))},
        "responses": {
            str(code): {
                "description": text,
                **_json(_one_or_many(answer) if code == 200 else problem),
            }
            for code, text in RESPONSES.items()
        },
        "security": [{"token": []}] if secured else [],
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-lms", "version": version("stream-lms")},
        "paths": {
            "/predict": {"post": predict},
            "/healthz": _text("Liveness.", {"200": "The server answers."}),
            "/readyz": _text("Readiness.", {"200": "There is a model.", "503": RESPONSES[503]}),
            "/metrics": _text("Metrics for Prometheus.", {"200": "The text format."}),
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def page(described: dict[str, Any]) -> str:
    """Loads nothing from elsewhere, so it works inside a closed network."""
    template = files(__package__).joinpath("docs.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True).from_string(template).render(described)
