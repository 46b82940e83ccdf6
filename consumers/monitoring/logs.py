"""Logs on standard error: sentences for a terminal, JSON lines for a collector."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_UNSAFE = (*range(32), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*_UNSAFE, *range(0xD800, 0xE000))}


def plain(text: object) -> str:
    """Text that cannot move the cursor, recolour, reorder or break a terminal's line."""
    return str(text).translate(_ESCAPES)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}


class PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        fields = ", ".join(f"{name} {value}" for name, value in _fields(record).items())
        line = plain(level + record.getMessage() + (f" ({fields})" if fields else ""))
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _Handler(logging.Handler):
    """Looks up `sys.stderr` at each line, because a progress bar redirects it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except (OSError, ValueError):
            self.handleError(record)


@contextmanager
def logging_to_stderr(form: str | None, level: str) -> Iterator[None]:
    """Only our own loggers speak: kafka-python's repeat them, and at debug level hold secrets."""
    handler = _Handler()
    as_json = form == "json" or (form is None and not sys.stderr.isatty())
    handler.setFormatter(JsonFormatter() if as_json else PlainFormatter())
    ours, client = logging.getLogger("stream_lms"), logging.getLogger("kafka")
    levels = ours.level, client.level
    ours.addHandler(handler)
    ours.setLevel(level.upper())
    client.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(levels[0])
        client.setLevel(levels[1])
