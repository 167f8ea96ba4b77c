"""`python -m launch.check`, or `tffair check`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help("--devices=2", {"The checks": ["devices", "precision", "xla", "timeout"]})


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("check"):
        from tffair.commands.check import CheckSettings, check

    return cli.run(
        check,
        argv,
        help=HELP,
        paths={},
        settings=[CheckSettings],
        status=lambda checked: 0 if checked["passed"] else cli.FAILED,
    )


if __name__ == "__main__":
    sys.exit(main())
