"""`python -m launch.serve`, or `tffair serve`."""

import sys
from collections.abc import Sequence

from launch import cli


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("serve"):
        from tffair.commands.serve import SETTINGS, serve

    paths = {"model": "A folder from export --format=server, a debias run, or an encoder."}
    return cli.run(serve, argv, paths=paths, required=["model"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
