"""`python -m launch.export`, or `tffair export`."""

from launch import cli

main = cli.command_line(
    "export",
    example="--run=runs/fair --out=fair.onnx",
    sections={"Input and output": ["run", "out", "format"], "For tffair serve": ["detector", "aligned"]},
    paths={
        "run": "A folder that train or debias has finished.",
        "out": "The folder of versions, or an .onnx file. Default: saved_models/RUN.",
    },
    required=["run"],
)

if __name__ == "__main__":
    raise SystemExit(main())
