"""What runs in a sweep's own processes. Standard input has the task, as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from tffair.commands.train import check, train
from tffair.console import quiet_libraries
from tffair.errors import TffairError


def _problems(runs: list[dict[str, Any]]) -> list[str]:
    found: dict[str, str] = {}
    for run in runs:
        try:
            check(Path(run["out"]), run["flags"], run["with_data"])
        except (TffairError, OSError) as error:
            found.setdefault(str(error), run["label"])
    return [f"In {label}: {problem}" for problem, label in found.items()]


def main() -> str | None:
    """Returns the message to exit with, if something is wrong."""
    quiet_libraries()
    task = json.load(sys.stdin)
    if "check" in task:
        print("\n".join(_problems(task["check"])), end="")
        return None
    try:
        train(**task["train"])
    except (TffairError, OSError) as error:
        return f"\n{error}"  # A progress bar may have left its line open.
    return None


if __name__ == "__main__":
    sys.exit(main())
