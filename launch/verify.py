"""`python -m launch.verify`, or `tffair verify`."""

import sys
from collections.abc import Sequence

from launch import cli


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("verify"):
        from tffair.commands.verify import SETTINGS, verify
        from tffair.inference.settings import MODEL_HELP

    paths = {
        "model": MODEL_HELP,
        "embeddings": "For a debias run, or a run on embeddings: the file in which the images are looked up.",
    }
    return cli.run(verify, argv, paths=paths, required=["model"], settings=SETTINGS, arguments="images")


if __name__ == "__main__":
    sys.exit(main())
