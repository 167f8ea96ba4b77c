"""`python -m launch.prepare`, or `tffair prepare`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--data=photos --out=faces",
    {
        "Input and output": ["data", "out", "labels", "columns", "layout", "skip_unreadable"],
        "Faces": ["size", "detector"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("prepare"):
        from tffair.commands.prepare import SETTINGS, prepare

    paths = {
        "data": "A photograph, a folder or list of them, or a manifest, perhaps with landmarks in x1 to y5.",
        "out": "The folder for the crops and labels.csv.",
    }
    return cli.run(prepare, argv, help=HELP, paths=paths, required=list(paths), settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
