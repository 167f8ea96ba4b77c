"""`python -m launch.check`, or `tffair check`."""

from launch import cli

main = cli.command_line(
    "check",
    example="--devices=2",
    sections={"The checks": ["devices", "precision", "xla", "timeout"]},
    paths={},
    status=lambda checked: 0 if checked["passed"] else cli.FAILED,
)

if __name__ == "__main__":
    raise SystemExit(main())
