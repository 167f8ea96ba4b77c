"""The packages depend on each other in one direction, and those above the line load without TensorFlow."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

import tffair
from tests.harness import ROOT

SOURCES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file.read_text()
    for top in ("tffair", "agents", "launch")
    for file in (ROOT / top).rglob("*.py")
}
# These two only offer the public names, each on first use.
del SOURCES["tffair.__init__"], SOURCES["tffair.plugins"]

LIGHT = (
    r"tffair\.(data|io|images|matching|inference|audit|reporting|evaluation|searching|debiasing"
    r"|serving|monitoring)\b"
)
HEAVY = (
    r"(tensorflow|keras|tf_keras|tf_agents|tf2onnx|agents|tffair\.stack\.keras"
    r"|tffair\.(agents|pipeline|layers|models|methods|training|registry|exporting|sweeps|commands))\b"
)
# Where a function reaches below the line, for work that cannot be done without TensorFlow.
REACHING_DOWN = {
    ("tffair.inference.opening", "tffair.training.exporting.trained"),
}
ONLY_IMPORTERS = {
    r"tf_agents": r"agents\.library",
    r"agents": r"nobody",
    r"tffair\.agents": r"tffair\.methods\.rlrbn",
    r"tffair\.methods\.dal": r"tffair\.(methods\.dal|registry)",
    r"tffair\.methods\.rlrbn": r"tffair\.(methods\.rlrbn|registry)",
    r"tffair\.methods\.gac": r"tffair\.(methods\.gac|registry|training\.attention)",
    r"keras|tf_keras": r"tffair\.(stack|layers\.keras3)",  # The others take the stack's Keras 2.
    r"aiohttp": r"tffair\.serving\.rest_server",
    r"grpc": r"tffair\.serving\.grpc_server",
    r"psycopg": r"tffair\.searching\.stores\.postgres_\w+",
    r"onnxruntime": r"tffair\.(runtime|inference\.quantising|models\.from_onnx)",
    r"openvino": r"tffair\.inference\.openvino_networks",
}


def imports(source, on_loading=False):
    """What it imports, with each name of a from-import joined to its module."""
    waiting = [ast.parse(source)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (on_loading and isinstance(node, ast.FunctionDef)):
            waiting += ast.iter_child_nodes(node)


def package(module, depth):
    """A module directly under tffair counts as a package of its own."""
    parts = module.split(".")
    is_top = parts[0] == "tffair" and len(parts) == 2
    return ".".join((parts if is_top else parts[:-1])[:depth])


def violations(sources):
    graph = {}
    for module, source in sources.items():
        if re.match(LIGHT, module):
            yield from (f"{module} loads {name}" for name in imports(source, True) if re.match(HEAVY, name))
        for name in imports(source):
            for imported, importers in ONLY_IMPORTERS.items():
                if re.match(rf"({imported})\b", name) and not re.match(importers, module):
                    yield f"{module} may not import {name}"
            target = name if name in sources else name.rpartition(".")[0]
            if target in sources and (module, target) not in REACHING_DOWN:
                own, other = package(module, 2), package(target, 2)
                graph.setdefault(own, set()).update({other} - {own})
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"a circle: {error.args[1]}"


def test_the_layout_holds():
    assert list(violations(SOURCES)) == []


@pytest.mark.parametrize(
    ("module", "added", "found"),
    [
        ("tffair.audit.report.gate", "import tensorflow as tf", "loads tensorflow"),
        ("tffair.matching.metrics", "from tffair.stack import keras", "loads tffair.stack.keras"),
        (
            "tffair.data.readers.tables",
            "if True:\n    from tffair.layers import heads",
            "loads tffair.layers",
        ),
        ("tffair.layers.heads", "import keras", "may not import keras"),
        ("tffair.training.loop", "def f():\n    from tf_keras import layers", "may not import tf_keras"),
        (
            "tffair.training.loop",
            "from tffair.methods.dal import method",
            "may not import tffair.methods.dal",
        ),
        ("tffair.data.index", "def f():\n    from tffair.audit.gate import gate", "a circle"),
    ],
)
def test_a_broken_rule_is_found(module, added, found):
    nearby = {
        name: text
        for name, text in SOURCES.items()
        if name in (module, "tffair.audit.report.gate", "tffair.data.readers.grouping")
    }
    assert any(found in each for each in violations({**nearby, module: f"{SOURCES[module]}\n{added}"}))


def test_verify_loads_none_of_the_slow_libraries():
    program = "import sys, launch.verify, tffair.commands.verify; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert {"tensorflow", "pandas", "scipy", "sklearn", "matplotlib", "onnx"} & set(loaded.split()) == set()
    assert "onnxruntime" in loaded.split()


def test_every_warning_is_made_with_a_code():
    """Plain text would reach the user without one."""
    plain = [
        module
        for module, source in SOURCES.items()
        if re.search(r"""(notes|warnings)\.append\(\s*f?"|say\(\s*f?"(Note|Warning): (?!.*code_of)""", source)
    ]
    assert plain == []


@pytest.mark.parametrize("name", ["layers", "plugins"])
def test_the_public_modules_need_no_import_of_their_own(name, monkeypatch):
    monkeypatch.delattr(tffair, name, raising=False)
    assert getattr(tffair, name).__name__ == f"tffair.{name}"
