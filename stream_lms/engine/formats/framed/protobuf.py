"""Protobuf, decoded into columns by ptars. A field that a message leaves out is its zero."""

from __future__ import annotations

import base64
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import Any

import ptars
import pyarrow as pa
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from ...batches import Schema
from ...values.arrays import holds_containers
from ..arrow_size import expanded_size
from ..envelopes import as_json
from ..protocol import Refusal
from .frames import varint

_CONFIG = ptars.PtarsConfig(timestamp_unit="us", time_unit="us", enum_repr="string")
_DECIMAL = {"value", "precision", "scale"}  # the fields of confluent.type.Decimal


@cache
def built_in(name: str) -> FileDescriptorProto:
    """A file that a registry knows without being told. Raises `KeyError` for any other."""
    if name == "confluent/type/decimal.proto":
        file = FileDescriptorProto(name=name, package="confluent.type", syntax="proto3")
        fields = file.message_type.add(name="Decimal").field
        for number, (field, kind) in enumerate(
            {"value": "TYPE_BYTES", "precision": "TYPE_UINT32", "scale": "TYPE_INT32"}.items(), 1
        ):
            fields.add(name=field, number=number, type=kind, label="LABEL_OPTIONAL")
        return file
    if name == "confluent/meta.proto":  # only options, which say nothing about a message's bytes
        return FileDescriptorProto(name=name, package="confluent", syntax="proto3")
    folder, _, stem = name.removesuffix(".proto").rpartition("/")
    if folder in ("google/protobuf", "google/type") and stem.isidentifier():
        with suppress(ModuleNotFoundError):
            module = import_module(f"{folder.replace('/', '.')}.{stem}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    raise KeyError(name)


def parsed(text: str, name: str) -> FileDescriptorProto:
    """A descriptor in base64. Raises `ValueError` for anything else."""
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except DecodeError as error:
        raise ValueError(error) from None
    file.name = name
    return file


def with_imports(root: FileDescriptorProto, references: dict[str, str]) -> list[Any]:
    """The file, after all that it imports."""
    files: dict[str, FileDescriptorProto] = {}

    def add(file: FileDescriptorProto) -> None:
        for name in file.dependency:
            if name not in files:
                add(parsed(references[name], name) if name in references else built_in(name))
        files[file.name] = FileDescriptorProto.FromString(file.SerializeToString())

    add(root)
    return list(files.values())


class Protobuf:
    """A schema is a file of many types, and each message gives its own as a path of indexes."""

    def __init__(self, schema: Schema, indexes: bytes | None, most_bytes: int) -> None:
        self._indexes, self._most_bytes = indexes, most_bytes
        files = with_imports(parsed(schema.text, "schema.proto"), schema.references)
        self._root, self._pool = files[-1], DescriptorPool()
        _cut_cycles(files)
        for file in files:
            self._pool.Add(file)
        self._handlers = ptars.HandlerPool([self._pool.FindFileByName("schema.proto")], _CONFIG)
        # Which type the messages have is not known yet, so these hold for all of the file's.
        types = (self._handler(name).schema() for name, _ in _types(self._root))
        leaves = [leaf for schema in types for leaf in _leaves(schema, "")]
        others = {path for path, kind in leaves if kind != pa.string()}
        self.fields: Collection[str] = {path.partition(".")[0] for path, _ in leaves}
        self.texts: Collection[str] = {path for path, _ in leaves} - others
        decimals = "confluent/type/decimal.proto" in (file.name for file in files)
        self.flat = not (decimals or any(holds_containers(kind) for _, kind in leaves))

    def _handler(self, name: str) -> Any:
        return self._handlers.get_for_message(self._pool.FindMessageTypeByName(name))

    def _type_and_body(self, payload: bytes) -> tuple[str, bytes]:
        data = payload if self._indexes is None else self._indexes or b"\0"
        count, at = varint(data, 0)
        name, types = self._root.package, self._root.message_type
        for _ in range(max(count, 1)):  # a count of 0 stands for the first type
            index, at = varint(data, at) if count else (0, at)
            if index < 0:
                raise IndexError("it names no type")
            name, types = f"{name}.{types[index].name}", types[index].nested_type
        return name.lstrip("."), payload[at:] if self._indexes is None else payload

    def _batches(self, payloads: list[bytes]) -> Iterator[pa.RecordBatch]:
        try:
            name, body = self._type_and_body(payloads[0])
            lead = payloads[0][: len(payloads[0]) - len(body)]
            size = len(lead)
            bodies = [payload[size:] for payload in payloads if payload.startswith(lead)]
            runs: Any = [(name, bodies)]
            if len(bodies) < len(payloads):
                typed = groupby(map(self._type_and_body, payloads), key=lambda pair: pair[0])
                runs = ((name, [body for _, body in pairs]) for name, pairs in typed)
            for name, bodies in runs:
                batch = self._handler(name).list_to_record_batch(bodies)
                if expanded_size(batch) > self._most_bytes:
                    raise Refusal("too_large", "its fields unpack to over --max-message-bytes")
                yield batch
        except (ValueError, IndexError, ArithmeticError, RuntimeError, pa.ArrowException) as error:
            raise _malformed(error) from None

    def table(self, payloads: list[bytes]) -> pa.Table:
        tables = [pa.Table.from_batches([batch]) for batch in self._batches(payloads)]
        try:
            return pa.concat_tables(tables, promote_options="default")
        except pa.ArrowException as error:  # two types differ over a field: read them apart
            raise _malformed(error) from None

    def as_json(self, payloads: list[bytes]) -> list[bytes]:
        try:
            rows = (batch.to_pylist() for batch in self._batches(payloads))
            return [as_json(_plain(row)) for some in rows for row in some]
        except (ValueError, ArithmeticError) as error:
            raise _malformed(error) from None


def _malformed(error: Exception) -> Refusal:
    return Refusal("malformed", f"the message does not fit its Protobuf schema: {error!s:.200}")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == _DECIMAL and isinstance(value["value"], bytes):
            return Decimal(int.from_bytes(value["value"][:64], signed=True)).scaleb(-value["scale"])
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # a map
        return {str(name): _plain(item) for name, item in value}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.total_seconds() if isinstance(value, timedelta) else value


def _leaves(fields: Any, prefix: str) -> Iterator[tuple[str, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def _types(file: FileDescriptorProto) -> Iterator[tuple[str, Any]]:
    """Each message type, nested ones too, after its full name."""
    pending = [(file.package, message) for message in file.message_type]
    while pending:
        scope, message = pending.pop()
        name = f"{scope}.{message.name}".lstrip(".")
        pending += [(name, inner) for inner in message.nested_type if not inner.options.map_entry]
        yield name, message


def _cut_cycles(files: list[FileDescriptorProto]) -> None:
    """Columns cannot hold a type that holds itself, so the fields that do become plain bytes."""
    types = dict(pair for file in files for pair in _types(file))
    for name, message in list(types.items()):
        types |= {f"{name}.{inner.name}": inner for inner in message.nested_type}
    done: set[str] = set()

    def visit(name: str, within: set[str]) -> None:
        for field in types[name].field if name not in done else ():
            inner = field.type_name.lstrip(".")
            if inner in within:
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
            elif inner in types:
                visit(inner, within | {inner})
        done.add(name)

    for name in sorted(types):
        visit(name, {name})
