"""`python -m launch.monitor`, or `tffair monitor`."""

from launch import cli

main = cli.command_line(
    "monitor",
    example="--model=runs/fair --embeddings=log.npy --data=log.csv --out=watch",
    sections={
        "Input and output": ["model", "embeddings", "data", "columns", "date_order", "out"],
        "What is watched": ["fmr", "threshold", "period", "since", "by"],
    },
    paths={
        "model": "The run or the export that is in service.",
        "embeddings": "The encoder's vectors of the logged attempts.",
        "data": "The log: a table with identity (the account) and time, and perhaps path, group and others.",
        "out": "The folder for the page, the tables and the metrics.",
    },
    required=["model", "embeddings", "data"],
    status=lambda report: cli.FAILED if report["alarms"] else 0,
)

if __name__ == "__main__":
    raise SystemExit(main())
