"""The process that runs the checks, in its working folder. Each line of standard input names one."""

import json
import os
import sys
import traceback
from pathlib import Path

from tffair.console import printing, quiet_libraries
from tffair.errors import TffairError
from tffair.training.checking.checks import DeviceChecks, Skipped

_LAST_LINES = 12  # TensorFlow puts a long traceback before an error's cause.


def _outcome(checks: DeviceChecks, name: str) -> tuple[str, str]:
    try:
        return "passed", getattr(checks, name)()
    except Skipped as reason:
        return "skipped", str(reason)
    except TffairError as error:
        return "failed", str(error)
    except Exception as error:  # Finding these is the command's purpose.
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parents[2])]
        place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}"
        message = "\n".join(list(filter(str.strip, str(error).splitlines()))[-_LAST_LINES:])
        return "failed", f"{type(error).__name__} at {place}: {message}"


def main() -> None:
    """Replies with a line of JSON for each. Whatever else is printed goes to standard error."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    quiet_libraries()
    checks = DeviceChecks(Path.cwd(), json.loads(sys.argv[1]))
    with printing(as_command=True):
        for line in sys.stdin:
            print(json.dumps(_outcome(checks, line.strip())), file=replies, flush=True)


if __name__ == "__main__":
    main()
