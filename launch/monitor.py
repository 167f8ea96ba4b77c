"""`python -m launch.monitor`, or `tffair monitor`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from launch import cli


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
        paths=paths,
        required=["model", "embeddings", "data"],
        settings=SETTINGS,
        status=_status,
    )


if __name__ == "__main__":
    sys.exit(main())
