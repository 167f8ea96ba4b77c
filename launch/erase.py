"""`python -m launch.erase`, or `tffair erase`."""

from launch import cli

main = cli.command_line(
    "erase",
    example="--gallery=staff.faiss --identity=person1",
    sections={"The person and the gallery": ["identity", "gallery", "table"]},
    paths={"gallery": cli.STORE_HELP, "identity": "The person to erase."},
    required=["gallery", "identity"],
)

if __name__ == "__main__":
    raise SystemExit(main())
