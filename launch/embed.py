"""`python -m launch.embed`, or `tffair embed`."""

import sys
from collections.abc import Sequence

from launch import cli
from tffair.commands.embed import SETTINGS, embed
from tffair.data.readers.sources import DATA_HELP
from tffair.serving.settings import MODEL_HELP


def main(argv: Sequence[str] | None = None) -> int:
    paths = {"model": MODEL_HELP, "data": DATA_HELP, "out": "The .npz file to write."}
    return cli.run(embed, argv, paths=paths, required=list(paths), settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
