"""Programs written against a release keep working. Each interface-N.json lists what they may use."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path
from unittest import mock

import pytest
from packaging.version import Version

import tffair
from tests.harness import ROOT
from tffair.settings import options_of

RELEASES = [json.loads(file.read_text()) for file in sorted(Path(__file__).parent.glob("interface-*.json"))]
RELEASED = {
    part: {name: entry for release in RELEASES for name, entry in release[part].items()}
    for part in ("flags", "signatures", "errors")
}
REMOVED = {"debias --trained"}  # The changelog has the step to take for each.


@pytest.mark.parametrize("command", sorted({key.split()[0] for key in RELEASED["flags"]}))
def test_every_released_flag_takes_the_values_that_it_took(command):
    assert command in importlib.import_module("launch.__main__").COMMANDS
    with mock.patch("launch.cli.run") as run:
        importlib.import_module(f"launch.{command}").main([])
    now = run.call_args.kwargs
    groups = now.get("settings", ())
    options = options_of(groups({}) if callable(groups) else groups)
    flags = {
        key.split(" --")[1]: rules
        for key, rules in RELEASED["flags"].items()
        if key.startswith(f"{command} ")
    }
    assert set(now.get("required", ())) <= {flag for flag, rules in flags.items() if rules.get("required")}
    for flag, rules in flags.items():
        if f"{command} --{flag}" in REMOVED:
            assert flag not in options and f"--{flag}" in (ROOT / "CHANGELOG.md").read_text()
            continue
        if flag in now["paths"]:
            assert rules["type"] == "str", flag
            continue
        option = options[flag]
        assert option.kind.__name__ == rules["type"], flag
        assert option.many >= rules["many"], flag
        assert option.choices is None or set(rules["choices"]) <= set(option.choices), flag
        for bound, sign in (("at_least", 1), ("above", 1), ("below", -1)):
            if (limit := getattr(option, bound)) is not None:
                released = rules.get(bound, rules.get("above") if bound == "at_least" else None)
                assert released is not None and sign * limit <= sign * released, flag


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_every_released_call_still_binds(name):
    module, _, attribute = name.partition(":")
    assert attribute.split(".")[0] in importlib.import_module(module).__all__
    now = dict(inspect.signature(pkgutil.resolve_name(name)).parameters)
    places = list(now)
    for place, (parameter, kind, *default) in enumerate(RELEASED["signatures"][name]):
        found = now.pop(parameter)
        assert found.kind.name == kind
        assert kind != "POSITIONAL_OR_KEYWORD" or places[place] == parameter
        assert default in ([], json.loads(json.dumps([found.default], default=str)))
    assert all(
        added.default is not added.empty or added.kind.name.startswith("VAR") for added in now.values()
    )


@pytest.mark.parametrize("name", RELEASED["errors"])
def test_every_released_error_is_still_caught_by_its_bases(name):
    assert set(RELEASED["errors"][name]) <= {base.__name__ for base in pkgutil.resolve_name(name).__mro__}


def test_the_version_is_above_every_released_one_and_heads_the_changelog():
    assert Version(tffair.__version__) > Version(RELEASES[-1]["release"]["version"])
    headings = [line for line in (ROOT / "CHANGELOG.md").read_text().splitlines() if line.startswith("## ")]
    assert headings[0] == f"## {tffair.__version__}"
