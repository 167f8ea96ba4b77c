"""`python -m launch.enrol`, or `tffair enrol`."""

from launch import cli

main = cli.command_line(
    "enrol",
    example="--model=runs/fair --data=staff --gallery=staff.faiss",
    sections={
        "The faces": ["model", "data", "embeddings", "identity", "labels", "aligned"],
        "The gallery": ["gallery", "table"],
    },
    paths={
        "gallery": cli.STORE_HELP,
        "model": "The encoder, or a debias run that holds it. Stored vectors need none.",
        "data": "The faces: a manifest, a folder with one for each person, one image, or an old gallery.",
        "embeddings": "The encoder's vectors, in place of images. --data then has their labels.",
    },
    required=["gallery"],
)

if __name__ == "__main__":
    raise SystemExit(main())
