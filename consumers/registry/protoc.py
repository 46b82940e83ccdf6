"""Protobuf schemas as descriptors. Some registries give only the text of a .proto file."""

import base64
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from stream_lms.engine.formats.framed.protobuf import parsed, with_imports

_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']\s*;""")
_COMMENT_OR_TEXT = re.compile(r"""("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/""", re.DOTALL)
# The options that Confluent's converters write. They are declared only so that a file compiles.
_META = "confluent/meta.proto"
_META_TEXT = """
syntax = "proto3";
package confluent;
import "google/protobuf/descriptor.proto";
message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
""" + "".join(
    f"extend google.protobuf.{kind}Options {{ Meta {name}_meta = 1088; }}"
    for kind, name in {
        **{"File": "file", "Message": "message", "Field": "field"},
        **{"Enum": "enum", "EnumValue": "enum_value"},
    }.items()
)


def compiled(text: str, references: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The schema and its references in base64. Each reference comes after those that it imports."""
    done: dict[str, str] = {}
    for name, source in references.items():
        done[name] = _descriptor(source, done)
    return _descriptor(text, done), done


def _descriptor(text: str, done: dict[str, str]) -> str:
    try:
        parsed(text, "")
    except ValueError:
        return base64.b64encode(_compile(text, done).SerializeToString()).decode()
    return text


def _compile(text: str, done: dict[str, str]) -> FileDescriptorProto:
    import_module("grpc_tools")  # if it is absent, say so here and not in the child
    imports = _IMPORT.findall(_COMMENT_OR_TEXT.sub(lambda match: match[1] or "", text))
    if _META in imports and _META not in done:
        done[_META] = _descriptor(_META_TEXT, {})
    imported = with_imports(FileDescriptorProto(dependency=imports), done)[:-1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema.proto").write_text(text, encoding="utf-8")
        Path(folder, "imported").write_bytes(FileDescriptorSet(file=imported).SerializeToString())
        arguments = ["-I.", "--descriptor_set_in=imported", "--descriptor_set_out=compiled"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *arguments, "schema.proto"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if run.returncode:
            raise ValueError(run.stderr.strip())
        return FileDescriptorSet.FromString(Path(folder, "compiled").read_bytes()).file[0]
