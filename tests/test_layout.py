"""The packages import each other in one order, and those above the line load without TensorFlow."""

import ast
import collections
import functools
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
SHARED = "the modules that all share"
PUBLIC = "the public names"
ABOVE_THE_LINE = [
    SHARED,
    "data",
    "images",
    "matching",
    "inference",
    "audit",
    "debiasing",
    "gallery",
    "deploy",
]
ORDER = [*ABOVE_THE_LINE, "layers", "models", "agents", "methods", "training", "commands", PUBLIC, "launch"]
TENSORFLOW = r"(tensorflow|tensorflow_\w+|keras|tf_keras|tf_agents|tf2onnx|tffair\.stack\.keras)\b"
ONLY_IMPORTERS = {
    r"tf_agents": r"agents\.library",
    r"agents": r"nobody",
    r"tffair\.agents": r"tffair\.methods\.rlrbn",
    r"tffair\.methods\.dal": r"tffair\.methods\.(dal|registry)",
    r"tffair\.methods\.rlrbn": r"tffair\.methods\.(rlrbn|registry)",
    r"tffair\.methods\.gac": r"tffair\.(methods\.(gac|registry)|training\.attention)",
    r"keras|tf_keras": r"tffair\.(stack|layers\.keras3)",  # The others take the stack's Keras 2.
    r"aiohttp": r"tffair\.deploy\.server\.rest_server",
    r"grpc": r"tffair\.deploy\.server\.grpc_server",
    r"psycopg": r"tffair\.gallery\.stores\.postgres_\w+",
    r"onnxruntime": r"tffair\.(runtime|inference\.quantising|models\.from_onnx)",
    r"openvino": r"tffair\.inference\.openvino_networks",
}
parsed = functools.cache(ast.parse)


@functools.cache
def imports(source, on_loading=False):
    """What it imports, with each name of a from-import joined to its module."""
    found = []
    waiting = [parsed(source)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [f"{node.module}.{alias.name}" for alias in node.names]
        elif not (on_loading and isinstance(node, ast.FunctionDef)):
            waiting += ast.iter_child_nodes(node)
    return found


def our_imports(source, sources):
    for name in imports(source):
        target = name if name in sources else name.rpartition(".")[0]
        if target in sources:
            yield target


def package(module):
    top, *inner = module.split(".")
    if top != "tffair":
        return top
    if len(inner) > 1:
        return inner[0]
    return PUBLIC if inner[0] in ("__init__", "__main__", "plugins") else SHARED


def against_the_order(sources):
    """An import counts wherever it stands: in a function, or for type checkers only."""
    for module, source in sources.items():
        for target in our_imports(source, sources):
            if ORDER.index(package(target)) > ORDER.index(package(module)):
                yield f"{module} imports {target} against the order"


def circles(sources):
    graph = {module: set(our_imports(source, sources)) for module, source in sources.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"a circle: {error.args[1]}"


def libraries_out_of_place(sources):
    for module, source in sources.items():
        if package(module) in ABOVE_THE_LINE:
            loaded = imports(source, on_loading=True)
            yield from (f"{module} loads {name}" for name in loaded if re.match(TENSORFLOW, name))
        for name in imports(source):
            for imported, importers in ONLY_IMPORTERS.items():
                if re.match(rf"({imported})\b", name) and not re.match(importers, module):
                    yield f"{module} may not import {name}"


def classes_defined_twice(sources):
    """A leading underscore makes no other name."""
    homes = collections.defaultdict(list)
    for module, source in sources.items():
        for node in ast.walk(parsed(source)):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    return [f"{name} is defined in {modules}" for name, modules in homes.items() if len(modules) > 1]


@pytest.mark.parametrize("rule", [against_the_order, circles, libraries_out_of_place, classes_defined_twice])
def test_the_layout_holds(rule):
    assert list(rule(SOURCES)) == []


def test_every_package_has_its_place_in_the_order():
    assert set(map(package, SOURCES)) == set(ORDER)
    assert len(list(ROOT.glob("tffair/*/__init__.py"))) <= 14


@pytest.mark.parametrize(
    ("rule", "module", "added"),
    [
        (against_the_order, "tffair.data.index", "def f():\n    from tffair.images import faces"),
        (against_the_order, "tffair.storage", "if TYPE_CHECKING:\n    from tffair.data.index import Index"),
        (circles, "tffair.data.index", "def f():\n    from tffair.data import splits"),
        (classes_defined_twice, "tffair.images.faces", "class _Index: ..."),
        (libraries_out_of_place, "tffair.data.index", "if True:\n    import tensorflow as tf"),
        (libraries_out_of_place, "tffair.matching.metrics", "from tffair.stack import keras"),
        (libraries_out_of_place, "tffair.layers.heads", "import keras"),
        (libraries_out_of_place, "tffair.training.loop", "from tffair.methods.dal import method"),
    ],
)
def test_a_broken_rule_is_found(rule, module, added):
    assert list(rule({**SOURCES, module: f"{SOURCES[module]}\n{added}"})) != []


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
