"""`python -m launch.monitor`, or `tffair monitor`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=runs/fair --embeddings=log.npy --data=log.csv --out=watch",
    {
        "Input and output": ["model", "embeddings", "data", "columns", "date_order", "out"],
        "What is watched": ["fmr", "threshold", "period", "since", "by"],
    },
)


def _status(report: Mapping[str, Any]) -> int:
    return cli.FAILED if report["alarms"] else 0


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("monitor"):
        from tffair.commands.monitor import SETTINGS, monitor

    paths = {
        "model": "The run or the export that is in service.",
        "embeddings": "The encoder's vectors of the logged attempts.",
        "data": "The log: a table with identity (the account) and time, and perhaps path, group and others.",
        "out": "The folder for the page, the tables and the metrics.",
    }
    return cli.run(
        monitor,
        argv,
        help=HELP,
        paths=paths,
        required=["model", "embeddings", "data"],
        settings=SETTINGS,
        status=_status,
    )


if __name__ == "__main__":
    sys.exit(main())
