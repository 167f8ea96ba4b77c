"""TF Serving's layout: one folder a version, named by an integer."""

from pathlib import Path


def newest_version(base: Path) -> int:
    """The highest version under `base`, or 0."""
    return max((int(path.name) for path in base.glob("*") if path.name.isdecimal()), default=0)
