"""`python -m launch.compare`, or `tffair compare`."""

from launch import cli

main = cli.command_line(
    "compare",
    example="--model=sface,theirs.onnx --data=photos --out=runs/choice",
    sections={
        "Input and output": ["model", "names", "metric", "model_flags", "data", "aligned", "out"],
        "Labels": ["labels", "columns", "group_by"],
        "Targets": ["fmr", "confidence"],
    },
    paths={
        "model": f"The encoders or runs, joined by commas. {cli.MODEL_HELP}",
        "data": "Your photographs, with identities for at least some: a folder of people, or a manifest.",
        "out": "A new folder for the table, and for each one's debias run.",
    },
    required=["model", "data", "out"],
)

if __name__ == "__main__":
    raise SystemExit(main())
