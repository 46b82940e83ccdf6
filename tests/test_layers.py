"""Imports run one way, and the library knows no network."""

import ast
from importlib.util import resolve_name
from pathlib import Path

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
