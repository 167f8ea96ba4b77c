"""The reader of image folders: people, groups of people, or labels in the files' names."""

import os
from pathlib import Path, PurePosixPath

import pandas as pd

from tffair.data.index import Index
from tffair.data.readers import file_names
from tffair.errors import InputError

_IMAGE_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".pnm",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}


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

    if named := file_names.labels_in_names(images):
        return Index(table.assign(**named[1]), root, str(root), f"{named[0]} file names")

    depths = pd.Series([len(image.parts) for image in images])
    depth = depths.mode()[0]
    if depth > 3 and len({image.parts[:-3] for image in images}) == 1:
        # Archives such as BUPT's unpack into folders that hold nothing but the next one.
        return read_folder(root.joinpath(*images[0].parts[:-3]))
    if depth not in (2, 3) or (depths != depth).any():
        misfit = next((image for image in images if len(image.parts) != depth), None)
        raise InputError(
            f"{root / (misfit or file_names.misfit(images))} does not fit the folder's layout. "
            f"Arrange all the images as person/image or group/person/image; "
            f"name them as in {file_names.SETS}; or list them in a CSV manifest."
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
