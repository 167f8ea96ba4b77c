"""`python -m launch.embed`, or `tffair embed`."""

import sys
from collections.abc import Sequence

from launch import cli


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
    return cli.run(embed, argv, paths=paths, required=["model", "out"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
