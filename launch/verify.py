"""`python -m launch.verify`, or `tffair verify`."""

from launch import cli

main = cli.command_line(
    "verify",
    example="--model=runs/fair probe.jpg enrolled.jpg",
    sections={
        "Input": ["model", "embeddings", "metric", "aligned"],
        "The decision": ["fmr", "threshold", "retake"],
    },
    paths={
        "model": cli.MODEL_HELP,
        "embeddings": "For a debias run, or a run on embeddings: the file in which the images are looked up.",
    },
    required=["model"],
    arguments="images",
)

if __name__ == "__main__":
    raise SystemExit(main())
