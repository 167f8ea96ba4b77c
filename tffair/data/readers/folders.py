"""The reader of image folders. Each level of folders is a person, a group, a split or something else."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from tffair.data.index import Index
from tffair.data.readers import file_names
from tffair.data.readers.cells import IMAGE_SUFFIXES
from tffair.data.readers.manifest import SPLIT_NAMES, clean_ages
from tffair.data.spelling import in_one_spelling
from tffair.errors import InputError
from tffair.notes import Note

_ALIGNED = "aligned images"
_MOST_GROUP_FOLDERS = 12
_RACE_AND_GENDER = r"^(?P<race>[a-z]+)[ _-](?P<gender>female|male)s?$"
_OCCASION = (
    r"(?i)(frontal|front|profile|left|right|side|"
    r"(session|sess|video|vid|clip|cam|camera|pose|day|visit)[ _-]?\d+|(19|20)\d\d([-_]\d\d){0,2})"
)


def _is_image(file: Path) -> bool:
    try:
        Image.open(file).close()
    except Exception:  # Each of Pillow's decoders has errors of its own.
        return False
    return True


def find_images(root: Path) -> list[PurePosixPath]:
    """Lists the images under `root`, relative to it and sorted. Hidden files and folders are passed over.

    If most files have no image's extension, as in the Yale set, they are known by their content.
    """
    images: list[PurePosixPath] = []
    others: list[PurePosixPath] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__MACOSX"]
        relative = PurePosixPath(Path(folder).relative_to(root).as_posix())
        for name in names:
            if not name.startswith("."):
                (images if name.rpartition(".")[2].lower() in IMAGE_SUFFIXES else others).append(
                    relative / name
                )
    if len(others) > len(images):
        found = [path for path in others if _is_image(root / path)]
        images += found if len(found) > len(images) else []
    if not images:
        raise InputError(f"{root} holds no images.")
    return sorted(images, key=str)


def aligned_part(root: Path) -> Path:
    """CALFW and CPLFW unpack with their aligned images beside the originals, under the same names."""
    inside = [root, *(path for path in root.iterdir() if path.is_dir())][:4] if root.is_dir() else []
    return next((path / _ALIGNED for path in inside if (path / _ALIGNED).is_dir()), root)


def read_folder(root: Path, layout: str | None = None) -> Index:
    """`layout` names the levels of folders, as in group/person. Without it, they must be beyond doubt."""
    if layout is None and (aligned := aligned_part(root)) != root:
        index = read_folder(aligned)
        return dataclasses.replace(
            index, notes=(*index.notes, Note("part_of_folder", f"Only the folder {aligned} is read."))
        )
    images = find_images(root)
    table = pd.DataFrame({"path": [str(image) for image in images]}, dtype=object)
    if layout is not None and file_names.is_file_layout(layout.rpartition("/")[2]):
        return _of_peoples_files(root, table, images, layout)
    if layout is None and (named := file_names.labels_in_names(images)):
        return Index(
            table.assign(**named[1]), root, str(root), f"{named[0]} file names", in_folder_order=True
        )

    levels = None if layout is None else _parse_layout(layout)
    depths = pd.Series([len(image.parts) - 1 for image in images])
    depth = depths.mode()[0]
    kept = len(levels) if levels else 2
    if depth > kept and len({image.parts[: -kept - 1] for image in images}) == 1 and (depths == depth).all():
        # Archives such as BUPT's unpack into folders that hold nothing but the next one.
        return read_folder(root.joinpath(*images[0].parts[: -kept - 1]), layout)
    if depth == 0 or (depths != depth).any():
        misfit = next((image for image in images if len(image.parts) != depth + 1), None)
        raise InputError(
            f"{root / (misfit or file_names.misfit(images))} does not fit the folder's layout. "
            f"Arrange all the images as person/image or group/person/image; "
            f"name them as in {file_names.SETS}; or list them in a CSV manifest."
        )
    folders = pd.DataFrame([image.parts[:-1] for image in images], dtype=object)
    levels = levels or _infer_layout(root, folders, images)
    if len(levels) != depth:
        raise InputError(
            f"--layout={layout} names {len(levels)} levels of folders, but {root / images[0]} has {depth}."
        )
    return _with_race_and_gender(_labelled(root, table, folders.set_axis(levels, axis=1)))


def _of_peoples_files(root: Path, table: pd.DataFrame, images: Sequence[PurePosixPath], layout: str) -> Index:
    """The files' names are the people's. The `layout` may name the folders above them too."""
    *above, of_files = layout.lower().split("/")
    levels = _parse_layout("/".join([*above, "person"]))
    misfit = next((image for image in images if above and len(image.parts) != len(levels)), None)
    if misfit is not None:
        raise InputError(f"{root / misfit} does not fit --layout={layout}.")
    folders = pd.DataFrame([image.parts[: len(above)] for image in images], columns=above, dtype=object)
    folders["person"] = file_names.people_in_names(str(root), table["path"], of_files)
    return _labelled(root, table, folders)


def _with_race_and_gender(index: Index) -> Index:
    """BFW's groups are folders such as asian_females."""
    parts = index.table["group"].str.lower().str.extract(_RACE_AND_GENDER)
    if parts.isna().any(axis=None) or {"race", "gender"} & set(index.table):
        return index
    return dataclasses.replace(index, table=index.table.assign(**parts), derived=tuple(parts))


def _parse_layout(layout: str) -> list[str]:
    levels = [
        {"identity": "person"}.get(level, level) for level in re.split(r"\s*/\s*", layout.strip(" /").lower())
    ]
    levels = levels[:-1] if levels[-1] == "image" else levels
    if "person" not in levels or len(set(levels)) < len(levels) or not all(levels) or "path" in levels:
        raise InputError(
            "--layout must name each level of folders once, with person among them, as in group/person, not "
            f"{layout!r}."
        )
    return levels


def _infer_layout(root: Path, folders: pd.DataFrame, images: Sequence[PurePosixPath]) -> list[str]:
    splits = [n for n in folders if all(name.lower() in SPLIT_NAMES for name in folders[n].unique())][:1]
    rest = [n for n in folders if n not in splits]
    example = f"{root / images[0]}"

    def ambiguous(reason: str, *choices: str) -> InputError:
        layouts = []
        for choice in choices:
            names = iter(choice.split("/"))
            layouts.append("--layout=" + "/".join("split" if n in splits else next(names) for n in folders))
        return InputError(
            f"It is unclear what the folders of {example} stand for: {reason}. Say so with "
            f"{' or '.join(layouts)}, or list the images in a manifest."
        )

    if not rest:
        raise InputError(
            f"The folders in {root} are splits, but nothing in them says who is who. Arrange the images as "
            "split/person/image, or list them in a manifest."
        )
    if len(rest) > 2:
        raise ambiguous(
            "there are too many levels", "/".join(["group", "person", *(f"level{n + 1}" for n in rest[2:])])
        )
    if len(rest) == 1:
        named = {match[1] for image in images if (match := re.fullmatch(r"([^\W\d].*)_\d+", image.stem))}
        if (
            len(named) > 3 * folders[rest[0]].nunique()
            and sum("_" in name for name in named) > len(named) / 2
            and all(not re.search(r"\d", name) for name in list(named)[:50])
        ):
            raise ambiguous("the files are named after many more people than there are folders", "person")
        if not splits and file_names.are_named_after_people(images):
            raise InputError(
                f"In {root}, both the folders and the files could be named after people, as in {images[0]}. "
                "If the folders are, add --layout=person. If the files are, add --layout=person.jpg, or "
                "--layout=group/person.jpg if one name in two folders is two people."
            )
        names = ["person"]
    else:
        upper, lower = (folders[rest].drop_duplicates()[n] for n in rest)
        recurring = lower[lower.duplicated()].nunique() / lower.nunique()
        if recurring > 0.5:
            raise ambiguous(
                "most names of the inner folders recur in several outer ones",
                "person/pose",
                "pose/person",
                "group/person",
            )
        if (
            upper.nunique() > _MOST_GROUP_FOLDERS
            or lower.str.fullmatch(_OCCASION).mean() > 0.5
            or len(lower) < 3 * upper.nunique() > 12
        ):
            raise ambiguous(
                "the outer folders look more like people than like groups", "person/session", "group/person"
            )
        names = ["group", "person"]
    order = iter(names)
    return ["split" if n in splits else next(order) for n in folders]


def _labelled(root: Path, table: pd.DataFrame, folders: pd.DataFrame) -> Index:
    """A person is known by their group too, if its folder lies above theirs."""
    levels = list(folders)
    folders = folders.apply(in_one_spelling)
    notes = []
    table["identity"] = folders["person"]
    if "group" in levels[: levels.index("person")]:
        table["identity"] = folders["group"] + "/" + folders["person"]
        people = folders[["group", "person"]].drop_duplicates()["person"]
        if len(clashes := people[people.duplicated()].unique()):
            notes.append(
                Note(
                    "names_recur",
                    f"{len(clashes)} names recur across groups and count as different people: "
                    f"{', '.join(clashes[:3])}.",
                )
            )
    table = table.assign(**folders.drop(columns="person"))
    if "split" in levels:
        table["split"] = table["split"].str.lower().map(SPLIT_NAMES)
        if table["split"].isna().any():
            raise InputError(
                f"The folder {folders['split'][table['split'].isna()].iloc[0]} in {root} is not train, val "
                "or test."
            )
        if shared := int((table.groupby("identity")["split"].nunique() > 1).sum()):
            notes.append(
                Note(
                    "splits_of_images",
                    f"The split folders divide images, not people: {shared} people are in more than one. "
                    "So each counts as one person, and those splits are not used.",
                )
            )
            table = table.drop(columns="split")
    names = {("person",): "folder of people", ("group", "person"): "folder of groups"}
    layout = names.get(tuple(levels), f"folders of {'/'.join(levels)}")
    return Index(
        clean_ages(table) if "age" in table else table,
        root,
        str(root),
        layout,
        notes=tuple(notes),
        in_folder_order=True,
    )
