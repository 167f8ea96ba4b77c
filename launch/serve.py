"""`python -m launch.serve`, or `tffair serve`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=saved_models/fair/server-1",
    {
        "The model": ["model", "fmr", "threshold", "aligned"],
        "Listening": ["host", "port", "grpc_port", "metrics_port", "token_file"],
        "Searching": ["gallery", "table", "fpir"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("serve"):
        from tffair.commands.serve import SETTINGS, serve

    paths = {
        "model": "A folder from export --format=server, a debias run, or an encoder.",
        "gallery": "A gallery that enrol made, or a new folder, to search and to enrol in. It needs a token.",
        "strangers": "Faces of people who are not in --gallery, to set its threshold on. Default: its own.",
        "token_file": "A file with the token that clients must send. Default: the variable TFFAIR_TOKEN.",
    }
    return cli.run(serve, argv, help=HELP, paths=paths, required=["model"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
