"""What runs in a sweep's own processes. Standard input has the task, as JSON."""

import json
import sys
from typing import Any

from tffair import discovery, registry
from tffair.commands.train import train
from tffair.console import quiet_libraries
from tffair.errors import TffairError
from tffair.training.request import Request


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


def main() -> str | None:
    """Returns the message to exit with, if something is wrong."""
    quiet_libraries()
    task = json.load(sys.stdin)
    try:
        discovery.extend_path(task["path"])
        registry.require(task["plugins"], "The sweep")
        if "check" in task:
            print("\n".join(_problems(task["check"])), end="")
        else:
            train(**task["train"])
    except (TffairError, OSError) as error:
        return f"\n{error}"  # A progress bar may have left its line open.
    return None


if __name__ == "__main__":
    sys.exit(main())
