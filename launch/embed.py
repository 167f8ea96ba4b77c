"""`python -m launch.embed`, or `tffair embed`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=sface --data=photos --out=faces.npz",
    {"Input and output": ["model", "data", "embeddings", "metric", "aligned", "skip_unreadable", "out"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("embed"):
        from tffair.commands.embed import SETTINGS, embed
        from tffair.data.readers.sources import ANY_IMAGES_HELP
        from tffair.inference.settings import MODEL_HELP

    paths = {
        "model": MODEL_HELP,
        "data": ANY_IMAGES_HELP,
        "embeddings": "For a debias run, or a run on embeddings: its encoder's, in place of images.",
        "out": "The .npz file to write.",
    }
    return cli.run(embed, argv, help=HELP, paths=paths, required=["model", "out"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
