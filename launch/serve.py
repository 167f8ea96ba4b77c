"""`python -m launch.serve`, or `tffair serve`."""

from launch import cli

main = cli.command_line(
    "serve",
    example="--model=saved_models/fair/server-1",
    sections={
        "The model": ["model", "fmr", "threshold", "aligned"],
        "Listening": ["host", "port", "grpc_port", "metrics_port", "token_file"],
        "Searching": ["gallery", "table", "fpir"],
    },
    paths={
        "model": "A folder from export --format=server, a debias run, or an encoder.",
        "gallery": "A gallery that enrol made, or a new folder, to search and to enrol in. It needs a token.",
        "strangers": "Impostors' faces, to set the threshold of searches on. Default: the gallery alone.",
        "token_file": "A file with the token that clients must send. Default: the variable TFFAIR_TOKEN.",
    },
    required=["model"],
)

if __name__ == "__main__":
    raise SystemExit(main())
