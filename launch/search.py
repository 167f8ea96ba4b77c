"""`python -m launch.search`, or `tffair search`."""

from launch import cli

main = cli.command_line(
    "search",
    example="--model=runs/fair --gallery=staff --probes=visitors --out=candidates.csv",
    sections={
        "Input and output": ["model", "gallery", "probes", "metric", "aligned", "table", "out"],
        "The decision": ["fpir", "strangers", "threshold", "candidates"],
    },
    paths={
        "model": f"{cli.MODEL_HELP} Stored vectors need none.",
        "gallery": (
            "The enrolled faces: a folder, list or manifest of images, a file or folder of vectors, or what "
            "enrol has made."
        ),
        "probes": "The faces to search for: one image, or images or vectors as in --gallery.",
        "strangers": "Impostors' faces, to set the threshold on. Default: it is set on the gallery alone.",
        "gallery_labels": "For stored vectors: a manifest with their identities, and any templates.",
        "probes_labels": "For stored probe vectors: a manifest with their identities, and any templates.",
        "out": "A .csv file for the candidates, or a folder for candidates.csv.",
    },
    required=["gallery", "probes", "out"],
)

if __name__ == "__main__":
    raise SystemExit(main())
