"""`python -m launch.sweep`, or `tffair sweep`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--spec=study.toml --seeds=0,1,2",
    {
        "The sweep": ["spec", "seeds", "out", "gpus", "dry_run"],
        "Flags of train, for every run": ["data", "init", "preset", "epochs"],
    },
)


def _status(result: Mapping[str, Any]) -> int:
    return int(any(run["state"] == "failed" for run in result["runs"]))


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("sweep"):
        from tffair.commands.sweep import sweep, sweep_settings
        from tffair.commands.train import method_flags

    paths = {
        "spec": "A TOML file of settings and seeds.",
        "out": "The folder for the runs and the summary. Default: runs/SPEC.",
    }
    return cli.run(
        sweep,
        argv,
        help=HELP,
        paths=paths,
        required=["spec"],
        settings=sweep_settings,
        method_flags=method_flags,
        status=_status,
    )


if __name__ == "__main__":
    sys.exit(main())
