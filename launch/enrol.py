"""`python -m launch.enrol`, or `tffair enrol`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=runs/fair --data=staff --gallery=staff.faiss",
    {
        "The faces": ["model", "data", "embeddings", "identity", "labels", "aligned"],
        "The gallery": ["gallery", "table"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("enrol"):
        from tffair.commands.enrol import SETTINGS, enrol
        from tffair.gallery.stores.registry import STORE_HELP

    paths = {
        "gallery": STORE_HELP,
        "model": "The encoder, or a debias run that holds it. Stored vectors need none.",
        "data": "The faces: a manifest, a folder with one for each person, one image, or an old gallery.",
        "embeddings": "The encoder's vectors, in place of images. --data then has their labels.",
    }
    return cli.run(enrol, argv, help=HELP, paths=paths, required=["gallery"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
