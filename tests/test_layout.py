"""The packages depend on each other in one direction. Imports inside functions count too."""

import ast
import graphlib
import re

import pytest

import tffair
from tests.harness import ROOT

FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file
    for top in ("tffair", "agents", "launch")
    for file in (ROOT / top).rglob("*.py")
}


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            yield from (
                name if (name := f"{node.module}.{alias.name}") in FILES else node.module
                for alias in node.names
            )


# The package's own __init__ only offers the commands.
IMPORTS = {module: set(imports(module)) for module in FILES if module != "tffair.__init__"}


def package(module):
    """A module directly under tffair counts as a package of its own."""
    return module if module.count(".") == 1 and module.startswith("tffair.") else module.rpartition(".")[0]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_there_is_no_import_circle_between_packages(depth):
    graph = graphlib.TopologicalSorter()
    for module, imported in IMPORTS.items():
        own, *others = (
            ".".join(package(name).split(".")[:depth]) for name in (module, *(imported & FILES.keys()))
        )
        graph.add(own, *(other for other in others if other != own))
    order = list(graph.static_order())
    assert order.index("agents") < order.index("launch")


@pytest.mark.parametrize(
    ("imported", "importers"),
    [
        (r"tf_agents", r"agents\.library"),
        (r"agents", r"agents|tffair\.methods\.rlrbn"),
        (r"tffair\.methods\.dal", r"tffair\.(methods\.dal|registry)"),
        (r"tffair\.methods\.rlrbn", r"tffair\.(methods\.rlrbn|registry)"),
        (r"tffair\.methods\.gac", r"tffair\.(methods\.gac|registry|evaluation\.attention)"),
        (r"tensorflow|keras|tffair\.data\.pipeline", r"(?!tffair\.(audit|matching|data(?!\.pipeline)))"),
    ],
)
def test_who_may_import_what(imported, importers):
    found = [module for module, names in IMPORTS.items() if any(re.match(imported, name) for name in names)]
    assert found
    assert [module for module in found if not re.match(importers, module)] == []


@pytest.mark.parametrize("name", ["layers", "plugins"])
def test_the_public_modules_need_no_import_of_their_own(name, monkeypatch):
    monkeypatch.delattr(tffair, name, raising=False)
    assert getattr(tffair, name).__name__ == f"tffair.{name}"
