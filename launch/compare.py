"""`python -m launch.compare`, or `tffair compare`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=sface,theirs.onnx --data=photos --out=runs/choice",
    {
        "Input and output": ["model", "names", "metric", "model_flags", "data", "aligned", "out"],
        "Labels": ["labels", "columns", "group_by"],
        "Targets": ["fmr", "confidence"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("compare"):
        from tffair.commands.compare import SETTINGS, compare
        from tffair.inference.settings import MODEL_HELP

    paths = {
        "model": f"The encoders or runs, joined by commas. {MODEL_HELP}",
        "data": "Your photographs, with identities for at least some: a folder of people, or a manifest.",
        "out": "A new folder for the table, and for each one's debias run.",
    }
    return cli.run(compare, argv, help=HELP, paths=paths, required=list(paths), settings=SETTINGS)


if __name__ == "__main__":
    sys.exit(main())
