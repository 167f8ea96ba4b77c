"""`python -m launch.search`, or `tffair search`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=runs/fair --gallery=staff --probes=visitors --out=candidates.csv",
    {
        "Input and output": ["model", "gallery", "probes", "metric", "aligned", "table", "out"],
        "The decision": ["fpir", "strangers", "threshold", "candidates"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("search"):
        from tffair.commands.search import SETTINGS, search
        from tffair.inference.settings import MODEL_HELP

    paths = {
        "model": f"{MODEL_HELP} Stored vectors need none.",
        "gallery": (
            "The enrolled faces: a folder, list or manifest of images, a file or folder of vectors, or what "
            "enrol has made."
        ),
        "probes": "The faces to search for, likewise, or one image.",
        "strangers": (
            "Faces of people who are not enrolled, to set the threshold on. Default: the gallery's own."
        ),
        "gallery_labels": "For stored vectors: a manifest with their identities, and any templates.",
        "probes_labels": "Likewise for the probes.",
        "out": "A .csv file for the candidates, or a folder for candidates.csv.",
    }
    return cli.run(
        search, argv, help=HELP, paths=paths, required=["gallery", "probes", "out"], settings=SETTINGS
    )


if __name__ == "__main__":
    sys.exit(main())
