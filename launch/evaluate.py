"""`python -m launch.evaluate`, or `tffair evaluate`."""

import sys
from collections.abc import Sequence

from launch import cli
from tffair.commands.evaluate import SETTINGS, evaluate
from tffair.commands.models import MODEL_HELP


def main(argv: Sequence[str] | None = None) -> int:
    paths = {
        "model": MODEL_HELP,
        "out": "The folder for report.json. Without it, only the summary is printed.",
    }
    return cli.run(evaluate, argv, paths=paths, required=["model"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
