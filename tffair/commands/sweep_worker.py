"""What runs in a sweep's own processes. Standard input has the task, as a line of JSON."""

import contextlib
import json
import os
import sys
import threading
from typing import Any

from tffair import discovery
from tffair.commands.evaluate import SETTINGS, evaluate
from tffair.commands.train import train
from tffair.console import printing, quiet_libraries
from tffair.errors import TffairError, redacting
from tffair.training.dry_run import estimate_run
from tffair.training.request import TrainRequest
from tffair.training.sweeps.preflight import Preflight, problems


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
def work(task: dict[str, Any]) -> Any:
    """Returns its answer, in JSON's types."""
    _import_plugins(task["loaded"])
    discovery.require(task["plugins"], "The sweep")
    if "check" in task:
        return problems(Preflight(**task["check"]), SETTINGS)
    if "estimate" in task:
        return estimate_run(TrainRequest.of(**task["estimate"]))
    train(**task["train"])
    for flags in task["audits"]:
        evaluate(**flags)
    return None


def main() -> str | None:
    """Returns the message to exit with, if something is wrong. Any answer is the last line of its output."""
    quiet_libraries()
    task = json.loads(sys.stdin.readline())
    if "train" in task:
        threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    try:
        with printing(as_command=True):
            answer = work(task)
    except (TffairError, OSError) as error:
        return f"\n{error}"  # A progress bar may have left its line open.
    if answer is not None:
        print(f"\n{json.dumps(answer)}")
    return None


if __name__ == "__main__":
    sys.exit(main())
