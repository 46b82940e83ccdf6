"""The format of the messages that name one schema."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec
import numpy as np

from ....arrays import Ints
from ....errors import UserError
from ...batches import Schema
from ...values import Cells, Reader
from ..envelopes import hint_at_envelope
from ..json import Json
from ..protocol import Listener, Refusal, refusal_of
from .frames import Frame, shown

if TYPE_CHECKING:
    import pyarrow as pa

Result = TypeVar("Result")


class Codec(Protocol):
    """Its methods raise `Refusal` if any of the messages is bad."""

    fields: Collection[str]  # at the top
    texts: Collection[str]  # the paths of the fields that hold nothing but text
    flat: bool  # whether `table` may be called

    def table(self, payloads: list[bytes]) -> pa.Table:
        """A row for each message."""

    def as_json(self, payloads: list[bytes]) -> list[bytes]:
        """Each message as JSON."""


def codec_of(frame: Frame, schema: Schema, most_bytes: int) -> Codec:
    """Raises `Refusal` for a schema that cannot be used."""
    try:
        if schema.fault:
            raise ValueError(schema.fault)
        if schema.kind == "AVRO":
            from .avro import Avro

            return Avro(schema)
        if schema.kind == "PROTOBUF":
            from .protobuf import Protobuf

            return Protobuf(schema, frame.rest, most_bytes)
        return _JsonSchema(schema)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{schema.kind.title()} messages need the package {error.name}: "
            "pip install 'stream-lms[schemas]'"
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal("malformed", f"schema {shown(frame.id)} cannot be used: {error}") from None


class Schemed:
    """Flat messages are decoded straight into columns, and others by way of JSON."""

    def __init__(self, reader: Reader, codec: Codec) -> None:
        texts = codec.texts
        if reader.job.envelope:
            texts = {path.removeprefix("payload.").removeprefix("after.") for path in texts}
        self._codec, self._reader = codec, reader.with_texts(texts)
        self._json = Json(self._reader)

    def decode(self, payloads: list[bytes], source: Ints, listener: Listener) -> Iterator[Cells]:
        codec, job = self._codec, self._reader.job
        if codec.flat and not (job.envelope and {"payload", "after"} & set(codec.fields)):
            hint_at_envelope(codec.fields, job, listener)
            for parts, _ in _isolating(self._cells, payloads, source, listener):
                yield from parts
            return
        read = list(_isolating(lambda some, _: codec.as_json(some), payloads, source, listener))
        if read:
            texts = [text for some, _ in read for text in some]
            yield from self._json.decode(texts, np.concatenate([at for _, at in read]), listener)

    def _cells(self, payloads: list[bytes], source: Ints) -> list[Cells]:
        try:
            return list(self._reader.from_table(self._codec.table(payloads), source))
        except UserError as error:
            raise refusal_of(error) from None


def _isolating(
    read: Callable[[list[bytes], Ints], Result],
    payloads: list[bytes],
    source: Ints,
    listener: Listener,
) -> Iterator[tuple[Result, Ints]]:
    """The quick decoders fail a whole batch for one bad message, so it is halved to find that."""
    pending = [(0, len(payloads))]
    while pending:
        start, stop = pending.pop()
        try:
            yield read(payloads[start:stop], source[start:stop]), source[start:stop]
        except Refusal as refusal:
            if stop - start == 1:
                listener.refuse(int(source[start]), *refusal.args)
            else:
                pending += [(middle := (start + stop) // 2, stop), (start, middle)]


class _JsonSchema:
    """The messages are JSON already. They are not validated: the producer has done that."""

    flat = False

    def __init__(self, schema: Schema) -> None:
        self._documents = {name: msgspec.json.decode(t) for name, t in schema.references.items()}
        root = msgspec.json.decode(schema.text)
        self.fields: Collection[str] = ()
        self.texts: Collection[str] = set(self._texts(root, root, "", 0))

    def _texts(self, node: Any, document: Any, path: str, depth: int) -> Iterator[str]:
        if not isinstance(node, dict) or depth > 8:
            return
        options = [o for o in node.get("oneOf") or node.get("anyOf") or () if o != {"type": "null"}]
        if len(options) == 1:
            yield from self._texts(options[0], document, path, depth + 1)
        elif "$ref" in node:
            name, _, pointer = node["$ref"].partition("#")
            node = document = self._documents.get(name, {}) if name else document
            for step in pointer.split("/")[1:]:
                node = node.get(step, {})
            yield from self._texts(node, document, path, depth + 1)
        elif node.get("type") in ("string", ["string", "null"], ["null", "string"]):
            yield path[1:]
        else:
            for name, member in node.get("properties", {}).items():
                yield from self._texts(member, document, f"{path}.{name}", depth + 1)

    def table(self, payloads: list[bytes]) -> pa.Table:
        raise NotImplementedError

    def as_json(self, payloads: list[bytes]) -> list[bytes]:
        return payloads
