"""`python -m launch.prepare`, or `tffair prepare`."""

import sys
from collections.abc import Sequence

from launch import cli


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("prepare"):
        from tffair.commands.prepare import SETTINGS, prepare

    paths = {
        "data": "A photograph, a folder or list of them, or a manifest, perhaps with landmarks in x1 to y5.",
        "out": "The folder for the crops and labels.csv.",
    }
    return cli.run(prepare, argv, paths=paths, required=list(paths), settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
