"""`python -m launch.erase`, or `tffair erase`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--gallery=staff.faiss --identity=person1",
    {"The person and the gallery": ["identity", "gallery", "table"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("erase"):
        from tffair.commands.erase import SETTINGS, erase
        from tffair.gallery.stores.registry import STORE_HELP

    paths = {"gallery": STORE_HELP, "identity": "The person to erase."}
    return cli.run(erase, argv, help=HELP, paths=paths, required=["gallery", "identity"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
