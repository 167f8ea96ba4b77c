"""`python -m launch.gradcam`, or `tffair gradcam`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--runs=runs/base,runs/gac --data=faces --out=attention.png",
    {"Input and output": ["runs", "data", "group_by", "out"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("gradcam"):
        from tffair.commands.gradcam import SETTINGS, gradcam

    paths = {"runs": "Comma-separated finished run folders.", "out": "The .png file to write."}
    return cli.run(gradcam, argv, help=HELP, paths=paths, required=["runs", "out"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
