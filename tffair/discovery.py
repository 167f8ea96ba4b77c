"""Finds and imports plug-in modules. What they register is in `tffair.plugins`."""

import dataclasses
import functools
import importlib
import importlib.metadata
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tffair.console import say
from tffair.errors import InputError
from tffair.settings import Settings, setting

ENTRY_POINTS = "tffair.plugins"


@dataclasses.dataclass(frozen=True)
class PluginSettings(Settings):
    plugins: tuple[str, ...] = setting(
        (), "Modules or .py files that register heads, methods or backbones. Installed plug-ins need no flag."
    )


def load_plugins(given: Any = None) -> None:
    """Imports the installed plug-ins, and those that `given` names as `--plugins` does."""
    _load_installed()
    for name in PluginSettings(given or ()).plugins:
        try:
            import_plugin(name)
        except ImportError as error:
            raise InputError(f"Cannot import the plug-in {name}: {error}.") from None


@functools.cache
def _load_installed() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            if callable(loaded := entry.load()):
                loaded()
        except Exception as error:  # One broken package must not stop the runs that do not use it.
            say(f"Note: The installed plug-in {entry.value} is left out, because it fails: {error}")


def import_plugin(name: str) -> None:
    """`name` is a .py file, or a module on Python's path or in the working folder."""
    file = Path(name).expanduser().resolve() if name.endswith(".py") else None
    if file is not None and not file.is_file():
        raise ImportError("there is no such file")
    module = name if file is None else file.stem
    if not all(module.split(".")) or "__main__" in module:
        raise ImportError("that is not the name of a module that can be imported")
    extend_path([str(Path.cwd() if file is None else file.parent)])
    importlib.invalidate_caches()
    found = importlib.import_module(module).__file__
    if file is not None and (found is None or Path(found).resolve() != file):
        raise ImportError(f"another module is already called {module}, so rename the file")


def extend_path(folders: Iterable[str]) -> None:
    """The folders come last, so a file in them never hides an installed package."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)
