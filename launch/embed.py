"""`python -m launch.embed`, or `tffair embed`."""

from launch import cli

main = cli.command_line(
    "embed",
    example="--model=sface --data=photos --out=faces.npz",
    sections={
        "Input and output": ["model", "data", "embeddings", "metric", "aligned", "skip_unreadable", "out"]
    },
    paths={
        "model": cli.MODEL_HELP,
        "data": cli.IMAGES_HELP,
        "embeddings": "The encoder's saved embeddings, for a debias run or a run on embeddings to transform.",
        "out": "The .npz file to write.",
    },
    required=["model", "out"],
)

if __name__ == "__main__":
    raise SystemExit(main())
