"""`python -m launch.debias`, or `tffair debias`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=sface --data=photos --fmr=0.001 --out=runs/fair",
    {
        "Input and output": ["model", "data", "embeddings", "metric", "aligned", "out"],
        "Labels": ["labels", "columns", "group_by", "attributes"],
        "Targets": ["fmr", "fpir", "confidence"],
        "Effort": ["effort", "int8"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("debias"):
        from tffair.commands.debias import SETTINGS, debias
        from tffair.data.readers.sources import ANY_IMAGES_HELP
        from tffair.inference.settings import MODEL_HELP

    paths = {
        "model": MODEL_HELP,
        "embeddings": "Its saved vectors: an .npz, .npy or table, with paths or in the order of --data.",
        "data": f"{ANY_IMAGES_HELP} It needs no labels. With a debias run as --model, it may be a log.",
        "out": "A new folder for the run.",
    }
    return cli.run(
        debias, argv, help=HELP, paths=paths, required=["out"], settings=SETTINGS, status=cli.status_of_run
    )


if __name__ == "__main__":
    sys.exit(main())
