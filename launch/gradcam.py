"""`python -m launch.gradcam`, or `tffair gradcam`."""

import sys
from collections.abc import Sequence

from launch import cli


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("gradcam"):
        from tffair.commands.gradcam import SETTINGS, gradcam

    paths = {"runs": "Comma-separated finished run folders.", "out": "The .png file to write."}
    return cli.run(gradcam, argv, paths=paths, required=["runs", "out"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
