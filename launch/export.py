"""`python -m launch.export`, or `tffair export`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--run=runs/fair --out=fair.onnx",
    {"Input and output": ["run", "out", "format"], "For tffair serve": ["detector", "aligned"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("export"):
        from tffair.commands.export import SETTINGS, export

    paths = {
        "run": "A folder that train or debias has finished.",
        "out": "The folder of versions, or an .onnx file. Default: saved_models/RUN.",
    }
    return cli.run(export, argv, help=HELP, paths=paths, required=["run"], settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
