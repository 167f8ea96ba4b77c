"""`python -m launch.debias`, or `tffair debias`."""

from launch import cli

main = cli.command_line(
    "debias",
    example="--model=sface --data=photos --fmr=0.001 --out=runs/fair",
    sections={
        "Input and output": ["model", "data", "embeddings", "aligned", "skip_unreadable", "out"],
        "A foreign encoder": ["metric", "input_mean", "input_std"],
        "Labels": ["labels", "columns", "group_by", "attributes"],
        "Targets": ["fmr", "fpir", "confidence", "test_share"],
        "Effort": ["effort", "mirror", "int8"],
    },
    paths={
        "model": cli.MODEL_HELP,
        "embeddings": "Saved embeddings: an .npz, .npy or table, with paths or in the order of --data.",
        "data": f"{cli.IMAGES_HELP} It needs no labels. With a debias run as --model, it may be a log.",
        "out": "A new folder for the run.",
    },
    required=["out"],
    status=cli.status_of_run,
)

if __name__ == "__main__":
    raise SystemExit(main())
