"""`python -m launch.train`, or `tffair train`."""

import sys
from collections.abc import Sequence

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--data=faces --init=theirs.onnx --method=arcface,gac --out=runs/gac",
    {
        "Data": ["data", "labels", "columns", "group_by", "aligned", "pairs"],
        "Where to start": ["init", "freeze", "embeddings", "metric", "backbone"],
        "Training": ["method", "preset", "epochs", "batch_size", "learning_rate", "margin", "seed"],
        "Hardware": ["devices", "precision", "dry_run"],
        "Results": ["out", "fmr", "split"],
    },
)


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("train"):
        from tffair.commands.train import method_flags, train, train_settings

    paths = {"out": "The run folder. Default: runs/DATA-METHOD-seedN."}
    return cli.run(
        train,
        argv,
        help=HELP,
        paths=paths,
        settings=train_settings,
        method_flags=method_flags,
        status=cli.status_of_run,
    )


if __name__ == "__main__":
    sys.exit(main())
