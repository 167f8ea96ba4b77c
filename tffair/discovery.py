"""Finds and imports plug-in modules. What they register is in `tffair.plugins`.

Only installed plug-ins and those that the user names are imported, and never one that a stored file names.
"""

import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tffair.errors import InputError
from tffair.notes import Note, say_notes
from tffair.settings import Settings, setting

ENTRY_POINTS = "tffair.plugins"
# For each flag that plug-ins extend, such as "--method=centre", the module that registered it.
MODULES: dict[str, str] = {}
# The modules that are installed as plug-ins, or that the user has named.
LOADED: set[str] = set()


@dataclasses.dataclass(frozen=True)
class PluginSettings(Settings):
    plugins: tuple[str, ...] = setting(
        (),
        "Modules or .py files that register methods, remedies and the like. Installed plug-ins need no flag.",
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
            LOADED.add(entry.module)
        except Exception as error:  # One broken package must not stop the runs that do not use it.
            text = f"The installed plug-in {entry.value} is left out, because it fails: {error}"
            say_notes([Note("broken_plugin", text)])


def import_plugin(name: str) -> None:
    """`name` is a .py file, or a module on Python's path or in the working folder."""
    file = Path(name).expanduser().resolve() if name.endswith(".py") else None
    if file is not None and not file.is_file():
        raise ImportError("there is no such file")
    module = name if file is None else file.stem
    if not all(module.split(".")) or "__main__" in module:
        raise ImportError("that is not the name of a module that can be imported")
    importlib.invalidate_caches()
    if file is not None:
        _extend_path(file.parent)
    elif module not in sys.modules and importlib.util.find_spec(module.partition(".")[0]) is None:
        _extend_path(Path.cwd())
    found = importlib.import_module(module).__file__
    if file is not None and (found is None or Path(found).resolve() != file):
        raise ImportError(f"another module is already called {module}, so rename the file")
    LOADED.add(module)


def _extend_path(folder: Path) -> None:
    """The folder comes last, so a file in it never hides an installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def caller() -> str:
    """The module that called the function which asks."""
    return inspect.stack(0)[2].frame.f_globals.get("__name__", "__main__")


def claim(flag: str, name: str, module: str, is_taken: bool) -> None:
    """A module may register a name again, as it does when a notebook reloads it."""
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
        raise InputError(
            f"A name for --{flag} takes lower-case letters, digits, _ and -, and {name!r} does not fit."
        )
    owner = MODULES.get(f"--{flag}={name}", "tffair" if is_taken else module)
    if owner != module:
        raise InputError(
            f"{module} registers --{flag}={name}, which {owner} already has. Choose another name."
        )
    MODULES[f"--{flag}={name}"] = module


def modules_for(parts: Iterable[str]) -> dict[str, str]:
    """Those entries of `MODULES`, for a run to record."""
    return {part: MODULES[part] for part in parts if part in MODULES}


def require(modules: Mapping[str, str], user: str) -> None:
    """Says what `user` lacks of the parts that a run recorded. It imports none of the `modules`."""
    if modules:
        load_plugins()
    for part, module in modules.items():
        if part not in MODULES:
            raise InputError(
                f"{user} needs {part} from the plug-in {module}, which is missing. "
                "Install the plug-in, or name its module or file with --plugins."
            )
