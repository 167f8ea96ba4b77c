"""`python -m launch.sample`, or `tffair sample`."""

from launch import cli

main = cli.command_line(
    "sample",
    example="--out=trial",
    sections={"Output": ["out"]},
    paths={"out": "A new or empty folder."},
    required=["out"],
)

if __name__ == "__main__":
    raise SystemExit(main())
