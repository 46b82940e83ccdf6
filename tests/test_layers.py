"""Imports run one way, the library knows no network, and private names stay in their folder."""

import ast
import re
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import kafka
import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["kernels", "estimators", "basis", "engine", "files", "report", "consumers"]
NETWORK = {"kafka", "confluent_kafka", "prometheus_client", "socket", "http", "urllib"}
SOURCES = sorted([*ROOT.glob("stream_lms/*/**/*.py"), *ROOT.glob("consumers/**/*.py")])
every_module = pytest.mark.parametrize("path", SOURCES, ids=lambda p: str(p.relative_to(ROOT)))


def folders(path):
    return [part for part in path.parent.relative_to(ROOT).parts if part != "stream_lms"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            module = resolve_name(relative, ".".join(["stream_lms", *folders(path)]))
            yield from (f"{module}.{alias.name}" for alias in node.names)


@every_module
def test_a_module_imports_only_from_its_own_layer_and_those_below(path):
    above = LAYERS[LAYERS.index(folders(path)[0]) + 1 :]
    for name in imports(path):
        package, layer, *_ = [*name.split("."), ""]
        assert not (package == "stream_lms" and layer in above), name
        assert not (package in NETWORK and above), name
        assert package != "pickle"


@every_module
def test_only_one_folder_touches_numba(path):
    packages = {name.split(".")[0] for name in imports(path)}
    assert folders(path) == ["kernels", "jit"] or packages.isdisjoint({"numba", "llvmlite"})


@cache
def private_names_of_kafka_python():
    texts = (path.read_text() for path in Path(kafka.__file__).parent.rglob("*.py"))
    return {name for text in texts for name in re.findall(r"(?:self\.|def )(_[a-z]\w*)", text)}


@every_module
def test_only_one_folder_touches_the_private_names_of_kafka_python(path):
    if folders(path) == ["consumers", "broker", "internals"]:
        return
    modules = {name.rpartition(".")[0] for name in imports(path) if name.startswith("kafka.")}
    assert modules <= {"kafka", "kafka.admin", "kafka.errors"}
    if folders(path)[0] == "consumers":
        used = re.findall(r"(?<!\bself)(?<!\bcls)\.(_[a-z]\w*)", path.read_text())
        own = re.findall(r"self\.(_[a-z]\w*)\b[^=\n]* = ", path.read_text())
        assert private_names_of_kafka_python().isdisjoint({*used} - {*own})
