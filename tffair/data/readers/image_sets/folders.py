"""The reader of image folders. Each level of folders is a person, a group, a split or something else."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from tffair.data.image_paths import IMAGE_NAME
from tffair.data.index import Index
from tffair.data.readers.image_sets import file_names
from tffair.data.readers.labels.columns import SPLIT_NAMES, clean_ages
from tffair.data.spelling import in_one_spelling
from tffair.errors import InputError
from tffair.notes import Note

_ALIGNED = "aligned images"
# Beyond these, the user is asked what the folders stand for. All are choices. RFW has 4 groups, and BFW 8.
_FEW_GROUPS = 4  # Up to so many outer folders are groups, however few people they hold.
_MOST_GROUPS = 12
_FEWEST_IN_A_GROUP = 3  # People, on average.
_IMAGE_NAME = re.compile(IMAGE_NAME, re.DOTALL)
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
    """Lists the images under `root`, relative to it and sorted. Hidden files and folders are skipped.

    If most files have no image's extension, as in the Yale set, they are known by their content.
    """
    images: list[PurePosixPath] = []
    others: list[PurePosixPath] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__MACOSX"]
        relative = PurePosixPath(Path(folder).relative_to(root).as_posix())
        for name in names:
            if not name.startswith("."):
                kind = images if _IMAGE_NAME.fullmatch(name) else others
                kind.append(relative / name)
    if len(others) > len(images):
        found = [path for path in others if _is_image(root / path)]
        images += found if len(found) > len(images) else []
    if not images:
        raise InputError(f"{root} holds no images.")
    return sorted(images, key=str)


def aligned_part(root: Path) -> Path:
    """CALFW and CPLFW unpack with their aligned images beside the originals, under the same names."""
    folders = [root, *filter(Path.is_dir, root.iterdir())] if root.is_dir() else []
    inside = folders[:4]  # A download has a few folders. Those of thousands of people are not searched.
    return next((path / _ALIGNED for path in inside if (path / _ALIGNED).is_dir()), root)


def read_folder(root: Path, layout: str | None = None) -> Index:
    """`layout` names the levels of folders, as in group/person. Without it, they must be beyond doubt."""
    if layout is None and (aligned := aligned_part(root)) != root:
        index = read_folder(aligned)
        note = Note("part_of_folder", f"Only the folder {aligned} is read.")
        return dataclasses.replace(index, notes=(*index.notes, note))
    images = find_images(root)
    table = pd.DataFrame({"path": [str(image) for image in images]}, dtype=object)
    if layout is not None and file_names.FILE_LAYOUT.fullmatch(layout.rpartition("/")[2]):
        return _of_peoples_files(root, table, images, layout)
    if layout is None and (named := file_names.labels_in_names(images)):
        kind, labels = named
        return Index(table.assign(**labels), root, str(root), f"{kind} file names", in_folder_order=True)

    levels = None if layout is None else _parse_layout(layout)
    depth = pd.Series([len(image.parts) - 1 for image in images]).mode()[0]
    misfit = next((image for image in images if len(image.parts) != depth + 1), None)
    if depth == 0 or misfit is not None:
        raise InputError(
            f"{root / (misfit or file_names.misfit(images))} does not fit the folder's layout. "
            f"Arrange all the images as person/image or group/person/image; "
            f"name them as in {file_names.SETS}; or list them in a CSV manifest."
        )
    extra = depth - len(levels or ["group", "person"])
    if extra > 0 and len({image.parts[:extra] for image in images}) == 1:
        # Archives such as BUPT's unpack into folders that hold nothing but the next one.
        return read_folder(root.joinpath(*images[0].parts[:extra]), layout)
    folders = pd.DataFrame([image.parts[:-1] for image in images], dtype=object)
    levels = levels or _infer_layout(root, folders, images)
    if len(levels) != depth:
        raise InputError(f"--layout={layout} names {len(levels)} levels, but {root / images[0]} has {depth}.")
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
    words = re.split(r"\s*/\s*", layout.strip(" /").lower())
    levels = ["person" if word == "identity" else word for word in words]
    levels = levels[:-1] if levels[-1] == "image" else levels
    if "person" not in levels or len(set(levels)) < len(levels) or not all(levels) or "path" in levels:
        raise InputError(
            "--layout must name each level of folders once, with person among them, as in group/person, not "
            f"{layout!r}."
        )
    return levels


def _infer_layout(root: Path, folders: pd.DataFrame, images: Sequence[PurePosixPath]) -> list[str]:
    """It is person or group/person, with perhaps a level of splits. In any doubt, it asks."""
    splits = [n for n in folders if all(name.lower() in SPLIT_NAMES for name in folders[n].unique())][:1]
    rest = folders.drop(columns=splits).drop_duplicates()

    def with_split(layout: str) -> list[str]:
        names = iter(layout.split("/"))
        return ["split" if n in splits else next(names) for n in folders]

    def question(reason: str, *layouts: str) -> InputError:
        flags = " or ".join(f"--layout={'/'.join(with_split(layout))}" for layout in layouts)
        return InputError(
            f"It is unclear what the folders of {root / images[0]} stand for: {reason}. Say so with {flags}, "
            "or list the images in a manifest."
        )

    if rest.shape[1] == 0:
        raise InputError(
            f"The folders in {root} are splits, but nothing in them says who is who. Arrange the images as "
            "split/person/image, or list them in a manifest."
        )
    if rest.shape[1] == 1:
        if _files_name_more_people(images, len(rest)):
            raise question("the files are named after many more people than there are folders", "person")
        if not splits and file_names.are_named_after_people(images):
            raise InputError(
                f"In {root}, both the folders and the files could be named after people, as in {images[0]}. "
                "If the folders are, add --layout=person. If the files are, add --layout=person.jpg, or "
                "--layout=group/person.jpg if one name in two folders is two people."
            )
        return with_split("person")
    if rest.shape[1] > 2:
        deeper = "/".join(f"level{n + 1}" for n in rest.columns[2:])
        raise question("there are too many levels", f"group/person/{deeper}")
    outer, inner = (names for _, names in rest.items())
    if 2 * inner[inner.duplicated()].nunique() > inner.nunique():
        reason = "most names of the inner folders recur in several outer ones"
        raise question(reason, "person/pose", "pose/person", "group/person")
    if not _could_be_groups(outer.nunique(), inner):
        reason = "the outer folders look more like people than like groups"
        raise question(reason, "person/session", "group/person")
    return with_split("group/person")


def _files_name_more_people(images: Sequence[PurePosixPath], folders: int) -> bool:
    """Whether files such as Ann_Lee_0001.jpg name so many people that the folders could be their groups."""
    names = {match[1] for image in images if (match := re.fullmatch(r"([^\W\d]\D*)_\d+", image.stem))}
    are_full_names = 2 * sum("_" in name for name in names) > len(names)
    return are_full_names and len(names) > _FEWEST_IN_A_GROUP * folders


def _could_be_groups(count: int, inner: pd.Series) -> bool:
    """Whether so many outer folders could be groups, with the `inner` folders as their people."""
    are_occasions = inner.str.fullmatch(_OCCASION).mean() > 0.5
    are_well_filled = count <= _MOST_GROUPS and len(inner) >= _FEWEST_IN_A_GROUP * count
    return not are_occasions and (count <= _FEW_GROUPS or are_well_filled)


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
            examples = ", ".join(clashes[:3])
            text = f"{len(clashes)} names recur across groups and count as different people: {examples}."
            notes.append(Note("names_recur", text))
    table = table.assign(**folders.drop(columns="person"))
    if "split" in levels:
        table["split"] = table["split"].str.lower().map(SPLIT_NAMES)
        if len(unknown := folders["split"][table["split"].isna()]):
            raise InputError(f"The folder {unknown.iloc[0]} in {root} is not train, val or test.")
        if shared := int((table.groupby("identity")["split"].nunique() > 1).sum()):
            text = (
                f"The split folders divide images, not people: {shared} people are in more than one. "
                "So each counts as one person, and those splits are not used."
            )
            notes.append(Note("splits_of_images", text))
            table = table.drop(columns="split")
    names = {("person",): "folder of people", ("group", "person"): "folder of groups"}
    layout = names.get(tuple(levels), f"folders of {'/'.join(levels)}")
    return Index(clean_ages(table), root, str(root), layout, notes=tuple(notes), in_folder_order=True)
