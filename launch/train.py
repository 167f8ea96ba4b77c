"""`python -m launch.train`, or `tffair train`."""

import sys
from collections.abc import Sequence

from launch import cli


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("train"):
        from tffair.commands.train import train, train_settings

    paths = {"out": "The run folder. Default: runs/DATA-METHOD-seedN."}
    return cli.run(train, argv, paths=paths, settings=train_settings, status=cli.status_of_run)


if __name__ == "__main__":
    sys.exit(main())
