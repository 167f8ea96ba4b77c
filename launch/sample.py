"""`python -m launch.sample`, or `tffair sample`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help("--out=trial", {"Output": ["out"]})


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("sample"):
        from tffair.commands.sample import sample

    return cli.run(sample, argv, help=HELP, paths={"out": "A new or empty folder."}, required=["out"])


if __name__ == "__main__":
    sys.exit(main())
