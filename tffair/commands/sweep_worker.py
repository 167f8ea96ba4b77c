"""What runs in a sweep's own processes. Standard input has the task, as a line of JSON."""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tffair import discovery
from tffair.commands.evaluate import SETTINGS, evaluate
from tffair.commands.train import train
from tffair.console import printing, quiet_libraries
from tffair.errors import TffairError, redacting
from tffair.io.sources import SYNTHETIC
from tffair.settings import clean_flags
from tffair.training.request import Request

_PATHS = ("data", "pairs", "embeddings", "distractors")


def _problems(runs: list[dict[str, Any]]) -> list[str]:
    found: dict[str, str] = {}
    for run in runs:
        try:
            request = Request.of(run["out"], run["flags"])
            if run["with_data"]:
                request.check_data()
        except (TffairError, OSError) as error:
            found.setdefault(str(error), run["label"])
    return [f"In {label}: {problem}" for problem, label in found.items()]


def _problems_of_audits(audits: dict[str, dict[str, Any]]) -> Iterator[str]:
    for name, flags in audits.items():
        paths = {flag: Path(str(flags[flag])).expanduser() for flag in _PATHS if flag in flags}
        try:
            clean_flags({flag: value for flag, value in flags.items() if flag not in paths}, SETTINGS)
        except TffairError as error:
            yield f"In the audit {name}: {error}"
        for flag, path in paths.items():
            if not path.exists() and flags[flag] != SYNTHETIC:
                yield f"In the audit {name}: --{flag}={path} does not exist."


def _import_plugins(modules: list[str]) -> None:
    """Those of the sweep's own process. One that cannot be imported matters only to a run that needs it."""
    discovery.load_plugins()
    for module in modules:
        with contextlib.suppress(ImportError):
            discovery.import_plugin(module)


def _end_with_the_sweep() -> None:
    """A killed sweep cannot stop its workers, but the system closes its end of their pipes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


@redacting
def _work(task: dict[str, Any]) -> None:
    _import_plugins(task["loaded"])
    discovery.require(task["plugins"], "The sweep")
    if "check" in task:
        print("\n".join([*_problems(task["check"]), *_problems_of_audits(task["audits"])]), end="")
    else:
        threading.Thread(target=_end_with_the_sweep, daemon=True).start()
        train(**task["train"])
        for flags in task["audits"]:
            evaluate(**flags)


def main() -> str | None:
    """Returns the message to exit with, if something is wrong."""
    quiet_libraries()
    task = json.loads(sys.stdin.readline())
    try:
        with printing(as_command=True):
            _work(task)
    except (TffairError, OSError) as error:
        return f"\n{error}"  # A progress bar may have left its line open.
    return None


if __name__ == "__main__":
    sys.exit(main())
