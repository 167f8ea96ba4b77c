"""Makes docs/flags.md from the commands' help and the presets."""

import collections
import contextlib
import importlib
import io
import re

from launch.__main__ import COMMANDS
from tffair.commands.train import method_flags
from tffair.methods import registry
from tffair.settings import options_of
from tffair.training.recipe import PRESETS, Recipe

_OPENING = """# Flags

This page is made from the code, and `tffair NAME --helpfull` prints the same. `tffair NAME --help` lists only
the flags that most people need, and `tffair train --method=gac --help` lists those of one method.

Write a flag as `--name=value`, and join several values with commas. `--noname` turns a switch off.
`--flagfile=FILE` reads one flag from each line of a file. `sweep` also takes the flags of `train`.
A flag that cannot apply is refused.
"""
_PRESETS = """## Presets

These are the defaults that a preset of `train` changes. An empty cell keeps the flag's own default, or for a
method that of the preset. The methods' rows are for the default head.
"""


def help_of(command):
    """Each flag's text."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        importlib.import_module(f"launch.{command}").main(["--helpfull"])
    entries = re.findall(r"^  --(\w+): (.*(?:\n {6}.*)*)", printed.getvalue(), re.M)
    return {flag: " ".join(text.split()) for flag, text in entries}


def _table(header, rows):
    lines = [" | ".join(["", *row, ""]).strip() for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def _flags_by_commands():
    """The rows of the flags that exactly these commands have with the same text."""
    helps = {command: help_of(command) for command in COMMANDS}
    helps["sweep"] = dict(each for each in helps["sweep"].items() if each not in helps["train"].items())
    commands_of = collections.defaultdict(list)
    for command, flags in helps.items():
        for entry in flags.items():
            commands_of[entry].append(command)
    rows = collections.defaultdict(list)
    for (flag, text), commands in commands_of.items():
        rows[tuple(commands)].append([f"`--{flag}`", text])
    return rows


def _tables_of_train(rows):
    """A method's flags stand under that method."""
    texts = {flag.strip("`-"): [flag, text] for flag, text in rows}
    tables = []
    for heading, flags in method_flags(None).items():
        tables += [f"### {heading}\n", _table(["Flag", "Meaning"], [texts.pop(flag) for flag in flags])]
    return [_table(["Flag", "Meaning"], texts.values()), *tables]


def _cell(value):
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _preset_rows():
    owners = {"": PRESETS}
    head = registry.METHODS[registry.DEFAULT_HEAD]
    for name, method in registry.METHODS.items():
        owners[f"`{name}`"] = {preset: method.preset(preset, head) for preset in PRESETS}
    for owner, presets in owners.items():
        for flag in options_of(Recipe.groups()):
            cells = [_cell(presets[preset].get(flag, "")) for preset in PRESETS]
            if any(cells):
                yield [owner, f"`--{flag}`", *cells]


def page():
    rows = _flags_by_commands()
    parts = [_OPENING]
    for command, summary in COMMANDS.items():
        parts.append(f"## {command}\n\nUse it to {summary}.\n")
        if own := rows.pop((command,), None):
            parts += _tables_of_train(own) if command == "train" else [_table(["Flag", "Meaning"], own)]
    shared = [
        [flag, ", ".join(commands), text] for commands, entries in rows.items() for flag, text in entries
    ]
    parts.append("## Flags of several commands\n")
    parts.append(_table(["Flag", "Commands", "Meaning"], sorted(shared)))
    parts.append(_PRESETS)
    parts.append(_table(["Method", "Flag", *(f"`{name}`" for name in PRESETS)], _preset_rows()))
    return "\n".join(parts)
