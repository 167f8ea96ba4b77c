"""`python -m launch.train`, or `tffair train`."""

from launch import cli

main = cli.command_line(
    "train",
    example="--data=faces --init=theirs.onnx --method=arcface,gac --out=runs/gac",
    sections={
        "Data": ["data", "labels", "columns", "group_by", "aligned", "pairs"],
        "Where to start": ["init", "freeze", "embeddings", "metric", "backbone"],
        "Training": ["method", "preset", "epochs", "batch_size", "learning_rate", "margin", "seed"],
        "Hardware": ["devices", "precision", "dry_run"],
        "Results": ["out", "fmr", "split"],
    },
    paths={"out": "The run folder. Default: runs/DATA-METHOD-seedN."},
    status=cli.status_of_run,
)

if __name__ == "__main__":
    raise SystemExit(main())
