"""`python -m launch.verify`, or `tffair verify`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=runs/fair probe.jpg enrolled.jpg",
    {"Input": ["model", "embeddings", "metric", "aligned"], "The decision": ["fmr", "threshold", "retake"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("verify"):
        from tffair.commands.verify import SETTINGS, verify
        from tffair.inference.settings import MODEL_HELP

    paths = {
        "model": MODEL_HELP,
        "embeddings": "For a debias run, or a run on embeddings: the file in which the images are looked up.",
    }
    return cli.run(
        verify, argv, help=HELP, paths=paths, required=["model"], settings=SETTINGS, arguments="images"
    )


if __name__ == "__main__":
    sys.exit(main())
