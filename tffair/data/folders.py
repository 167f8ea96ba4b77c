"""The reader of image folders: people, groups of people, or FG-NET's file names."""

import os
import re
from pathlib import Path, PurePosixPath

import pandas as pd

from tffair.data.index import Index
from tffair.errors import InputError

_IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FGNET_NAME = re.compile(r"(\d{3})A(\d{2})[a-z]?", re.IGNORECASE)
_LAYOUTS = "person/image, group/person/image, or FG-NET names such as 001A43.JPG"


def find_images(root: Path) -> list[PurePosixPath]:
    """Lists the images under `root`, relative to it and sorted. Hidden files and folders are passed over."""
    found = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__MACOSX"]
        relative = PurePosixPath(Path(folder).relative_to(root).as_posix())
        found += [relative / name for name in names if not name.startswith(".")]
    images = sorted((path for path in found if path.suffix.lower() in _IMAGE_SUFFIXES), key=str)
    if not images:
        raise InputError(f"{root} holds no images.")
    return images


def read_folder(root: Path) -> Index:
    images = find_images(root)
    table = pd.DataFrame({"path": [str(image) for image in images]})

    fgnet = [match for image in images if (match := _FGNET_NAME.fullmatch(image.stem))]
    if len(fgnet) == len(images):
        table["identity"] = [match[1] for match in fgnet]
        table["age"] = [float(match[2]) for match in fgnet]
        return Index(table, root, str(root), "FG-NET file names")

    depths = pd.Series([len(image.parts) for image in images])
    depth = depths.mode()[0]
    if depth not in (2, 3) or (depths != depth).any():
        misfits = [image for image in images if len(image.parts) != depth]
        misfits = misfits or [image for image in images if not _FGNET_NAME.fullmatch(image.stem)]
        raise InputError(
            f"{root / misfits[0]} does not fit the folder's layout. "
            f"Arrange all the images as {_LAYOUTS}; or list them in a CSV manifest."
        )

    table["identity"] = [str(image.parent) for image in images]
    if depth == 2:
        return Index(table, root, str(root), "folder of people")
    table["group"] = [image.parts[0] for image in images]
    people = pd.Series([person.name for person in sorted({image.parent for image in images})])
    clashes = people[people.duplicated()].unique()
    note = (
        f"{len(clashes)} names recur across groups and count as different people: {', '.join(clashes[:3])}."
    )
    return Index(table, root, str(root), "folder of groups", notes=(note,) if len(clashes) else ())
