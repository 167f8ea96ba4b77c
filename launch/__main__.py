"""The `tffair` program: `tffair NAME` is `python -m launch.NAME`."""

import importlib
import sys

COMMANDS = {
    "sample": "make synthetic photographs and a weak encoder, to try the other commands on",
    "prepare": "align photographs into crops, and count the failures by group",
    "debias": "even out a frozen encoder's error rates, and set a threshold for every group",
    "compare": "compare encoders on your photographs, each after debias",
    "verify": "decide whether two images show one person",
    "search": "give each probe its candidates in a gallery, or none",
    "enrol": "add people to a gallery in FAISS or PostgreSQL",
    "erase": "remove a person from a gallery in FAISS or PostgreSQL",
    "train": "train an encoder, export it, and audit it on people whom it never saw",
    "sweep": "train a grid of settings and seeds, and compare them",
    "evaluate": "audit an encoder's error rates by group",
    "embed": "write the embeddings of a set of images",
    "export": "write a run for TF Serving, as ONNX, or for serve",
    "serve": "embed, verify, search and enrol over REST and gRPC",
    "monitor": "check a log of production embeddings against the target FMR",
    "gradcam": "draw where encoders look, group by group",
    "check": "check that training, resuming and exporting work on your devices",
}


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in COMMANDS:
        return importlib.import_module(f"launch.{name}").main(sys.argv[2:])
    lines = [f"  {command:9} {summary}" for command, summary in COMMANDS.items()]
    usage = "\n".join(["Usage: tffair COMMAND [--help] [flags]", *lines])
    if name in ("-h", "--help", "--helpfull"):
        print(usage)
        return 0
    print(f"tffair: there is no command {name!r}.\n{usage}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
