"""Avro. Flat records go through Arrow's decoder in polars-avro, and any other through fastavro."""

from __future__ import annotations

import io
import os
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import fastavro
import msgspec
import numpy as np
import pyarrow as pa
from polars_avro import AvroError
from polars_avro._avro_rs import AvroSource  # private, so the version is pinned

from ....arrays import Floats
from ...batches import Schema
from ...values.arrays import values
from ..envelopes import CONNECT_TIMES, as_json
from ..protocol import Refusal

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
# The logical types that both decoders know. Any other is read as the type beneath it.
_LOGICAL = {
    *(("int", "date"), ("int", "time-millis"), ("long", "time-micros")),
    *(("long", f"{z}timestamp-{unit}") for z in ("", "local-") for unit in ("millis", "micros")),
    *(("bytes", "decimal"), ("fixed", "decimal")),
}
_MOST_DIGITS = 38  # of a decimal in Arrow
_SYNC = bytes(16)


class Avro:
    def __init__(self, schema: Schema) -> None:
        self._named: dict[str, Any] = {}
        self.texts: Collection[str] = []
        self.flat = True
        try:
            for text in schema.references.values():
                fastavro.parse_schema(msgspec.json.decode(text), self._named)
            parsed = fastavro.parse_schema(msgspec.json.decode(schema.text), self._named)
            self._records = 0
            plain = self._plain(parsed, "", ())
            self._parsed = fastavro.parse_schema(plain)
        except fastavro.schema.SchemaParseException as error:
            raise ValueError(error) from None
        is_record = isinstance(plain, dict) and plain["type"] == "record"
        self.flat &= is_record
        self.fields: Collection[str] = [f["name"] for f in plain["fields"]] if is_record else ()
        # Joined messages lose their boundaries, so each gets a mark after it that shows its end.
        fields = [{"name": "row", "type": plain}, {"name": "mark", "type": "double"}]
        header = io.BytesIO()
        marked = {"type": "record", "name": "Marked", "fields": fields}
        fastavro.writer(header, marked, [], sync_marker=_SYNC)
        self._header = header.getvalue()
        self._marks: Floats = np.zeros(0)

    def _plain(self, node: Any, path: str, within: tuple[str, ...]) -> Any:
        """The schema with every named type written out, noting what it holds on the way."""
        if isinstance(node, list):
            several = len([branch for branch in node if branch != "null"]) != 1
            self.flat &= not several
            return [self._plain(branch, path + "|" * several, within) for branch in node]
        if isinstance(node, str):
            node = {"type": node} if node in _PRIMITIVES else self._named[node]
        kind = node["type"]
        if not isinstance(kind, str) or kind in self._named:
            return self._plain(kind, path, within)
        if kind in ("array", "map"):
            self.flat, member = False, "items" if kind == "array" else "values"
            inner = self._plain(node[member], path + ".*", within)
            if kind == "array" and _takes_no_bytes(inner):
                raise ValueError("a few bytes could make its list of empty items endless")
            return {"type": kind, member: inner}
        plain = {key: node[key] for key in ("type", "size", "symbols") if key in node}
        if kind not in _PRIMITIVES:
            self._records += 1
            if self._records > 10_000 or node["name"] in within:
                raise ValueError(f"{node['name']} holds itself, or too many records")
            plain["name"] = f"Type{self._records}"
        if kind in ("record", "error"):
            inside = (*within, node["name"])
            fields = [
                {"name": f["name"], "type": self._plain(f["type"], f"{path}.{f['name']}", inside)}
                for f in node["fields"]
            ]
            self.flat &= bool(fields)
            return plain | {"type": "record", "fields": fields}
        if kind in ("string", "enum"):
            self.texts = [*self.texts, path[1:]]
        logical = node.get("logicalType") or CONNECT_TIMES.get(node.get("connect.name"))
        if (kind, logical) in _LOGICAL:
            self.flat &= node.get("precision", 0) <= _MOST_DIGITS
            digits = {key: node[key] for key in ("precision", "scale") if key in node}
            return plain | digits | {"logicalType": logical}
        return kind if kind in _PRIMITIVES else plain

    def table(self, payloads: list[bytes]) -> pa.Table:
        count = len(payloads)
        if len(self._marks) < count:
            self._marks = np.arange(count, dtype=np.float64) + int.from_bytes(os.urandom(6))
            self._mark_bytes = [mark.tobytes() for mark in self._marks.astype("<f8")]
        pieces = [b""] * (2 * count)
        pieces[::2], pieces[1::2] = payloads, self._mark_bytes[:count]
        body, file = b"".join(pieces), io.BytesIO()
        file.write(self._header)
        for number in (count, len(body)):
            fastavro.schemaless_writer(file, "long", number)
        file.writelines([body, _SYNC])
        file.seek(0)
        try:
            # `read_avro` would ask for a second batch, which never comes if bytes are left over.
            source = AvroSource([lambda: nullcontext(file)], False, False)
            table = pa.record_batch(next(source.batch_iter(count, None)))
        except (SystemError, StopIteration):  # how it says that the bytes ran out
            raise _malformed("it is cut short") from None
        except (AvroError, ValueError, OSError) as error:
            raise _malformed(str(error).strip().partition("\n")[0]) from None
        marks = values(table["mark"], np.float64, np.nan)
        if not np.array_equal(marks, self._marks[:count]):
            raise _malformed("it is longer or shorter than its fields")
        return pa.Table.from_struct_array(table["row"])

    def as_json(self, payloads: list[bytes]) -> list[bytes]:
        texts = []
        for payload in payloads:
            try:
                value = fastavro.schemaless_reader(file := io.BytesIO(payload), self._parsed)
            except (ValueError, EOFError, LookupError, ArithmeticError, MemoryError) as error:
                raise _malformed(str(error) or "it is cut short") from None
            if file.tell() < len(payload):
                raise _malformed("bytes follow its end")
            texts.append(as_json(value))
        return texts


def _takes_no_bytes(node: Any) -> bool:
    if isinstance(node, dict) and node["type"] == "record":
        return all(_takes_no_bytes(field["type"]) for field in node["fields"])
    return bool(node == "null" or (isinstance(node, dict) and node.get("size") == 0))


def _malformed(why: str) -> Refusal:
    return Refusal("malformed", f"the message does not fit its Avro schema: {why[:200]}")
