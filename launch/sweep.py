"""`python -m launch.sweep`, or `tffair sweep`."""

from launch import cli

main = cli.command_line(
    "sweep",
    example="--spec=study.toml --seeds=0,1,2",
    sections={
        "The sweep": ["spec", "seeds", "out", "gpus", "dry_run"],
        "Flags of train, for every run": ["data", "init", "preset", "epochs"],
    },
    paths={
        "spec": "A TOML file of settings and seeds.",
        "out": "The folder for the runs and the summary. Default: runs/SPEC.",
    },
    required=["spec"],
    status=lambda result: int(any(run["state"] == "failed" for run in result["runs"])),
)

if __name__ == "__main__":
    raise SystemExit(main())
