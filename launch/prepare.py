"""`python -m launch.prepare`, or `tffair prepare`."""

from launch import cli

main = cli.command_line(
    "prepare",
    example="--data=photos --out=faces",
    sections={
        "Input and output": ["data", "out", "labels", "columns", "layout", "skip_unreadable"],
        "Faces": ["size", "detector"],
    },
    paths={
        "data": "A photograph, a folder or list of them, or a manifest, perhaps with landmarks in x1 to y5.",
        "out": "The folder for the crops and labels.csv.",
    },
    required=["data", "out"],
)

if __name__ == "__main__":
    raise SystemExit(main())
