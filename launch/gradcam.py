"""`python -m launch.gradcam`, or `tffair gradcam`."""

from launch import cli

main = cli.command_line(
    "gradcam",
    example="--runs=runs/base,runs/gac --data=faces --out=attention.png",
    sections={"Input and output": ["runs", "data", "group_by", "out"]},
    paths={"runs": "The folders of finished runs, joined by commas.", "out": "The .png file to write."},
    required=["runs", "out"],
)

if __name__ == "__main__":
    raise SystemExit(main())
