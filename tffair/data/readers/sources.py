"""Recognises what `--data` and `--pairs` name, and reads them."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tffair.data.image_paths import PACK, PREPARED, RECORDS
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.data.readers.ijb import read_ijb
from tffair.data.readers.image_sets import file_names
from tffair.data.readers.image_sets.containers import container
from tffair.data.readers.image_sets.folders import read_folder
from tffair.data.readers.image_sets.manifest import read_manifest, read_unlabelled
from tffair.data.readers.labels import grouping, identities, landmarks, side_table
from tffair.data.readers.labels.columns import clean_labels
from tffair.data.readers.pairs.pair_lists import read_pairs
from tffair.data.readers.pairs.template_pairs import read_template_pairs
from tffair.data.readers.tabular.cells import refuse_empty
from tffair.data.readers.vectors.embeddings import is_gallery, read_embeddings
from tffair.data.synthetic.dataset import SyntheticSettings, synthetic_manifest, synthetic_pairs
from tffair.data.vectors import Vectors
from tffair.errors import InputError
from tffair.notes import Note
from tffair.settings import Settings, setting

SYNTHETIC = "synthetic"
DATA_HELP = "synthetic, a CSV manifest, a RecordIO set, or a folder of images."
_FEW_FILES = 20  # A folder with more entries is taken for one of people, and is not searched for records.
_MORPH_TABLE = "morph_2008_noncommercial.csv"
_MORPH_COLUMNS = {"photo": "path", "id_num": "identity", "race": "group"}


@dataclasses.dataclass(frozen=True)
class SourceSettings(Settings):
    data: str | None = setting(None, DATA_HELP, names="file")
    pairs: str | None = setting(
        None,
        "A list of pairs by file name or in LFW's or CALFW's form, RFW's or CFP's folder, or a .bin pack. "
        "With --templates, a list of pairs of templates.",
        names="file",
    )
    pair_images: str | None = setting(
        None,
        "The folder of the pair list's images, if --data lacks them. "
        "Its labels.csv or its folders give their groups.",
        names="file",
    )
    group_by: tuple[str, ...] = setting(
        (), "The columns that make the groups, such as age:12, or race,gender to intersect. Default: group."
    )

    @property
    def has_outside_pairs(self) -> bool:
        """Whether the pair list brings its own images."""
        return self.pairs is not None and (self.pair_images is not None or self.pairs.lower().endswith(PACK))


@dataclasses.dataclass(frozen=True)
class ReadSettings(Settings):
    labels: str | None = setting(
        None,
        "A table that adds columns to --data by identity or path, a .lst of groups, or a _lmk.txt.",
        names="file",
    )
    columns: tuple[str, ...] = setting(
        (), "Other names for columns, or their numbers, such as identity:subject,path:1."
    )
    layout: str | None = setting(
        None,
        "What a folder's levels stand for, such as group/person or split/person/pose. For files that are "
        "named after their people, person.jpg or person_1.jpg.",
    )
    missing: tuple[str, ...] | None = setting(None, "Labels that mean unknown, such as NA.")
    skip_unreadable: bool = setting(False, "Skip and count the images that cannot be read.")

    @property
    def renames(self) -> dict[str, str]:
        """From the file's names to ours."""
        pairs = [[part.strip().lower() for part in each.split(":", 1)] for each in self.columns]
        if any(len(pair) < 2 or not all(pair) for pair in pairs) or len({p[1] for p in pairs}) < len(pairs):
            raise InputError("Write --columns as OURS:YOURS, as in identity:subject, and use a column once.")
        return {theirs: ours for ours, theirs in pairs}


def load_index(
    data: str | os.PathLike | Any,
    synthetic: SyntheticSettings,
    labels_only: bool = False,
    reading: ReadSettings = ReadSettings(),
    anonymous: bool = False,
    keeps_unknown: bool = False,
) -> Index:
    """`data` may also be a manifest in memory. With `labels_only`, a manifest's images need not be there.

    With `anonymous`, the identities need not be known. With `keeps_unknown`, faces of unknown people stay,
    with an empty identity.
    """
    side = Path(reading.labels).expanduser() if reading.labels else None
    is_landmarks = side is not None and side.name.lower().endswith("lmk.txt")
    renames = reading.renames if side is None or is_landmarks else {}
    is_named = isinstance(data, str | os.PathLike)
    is_synthetic = is_named and os.fspath(data) == SYNTHETIC
    source: Any = _main_file(data) if is_named and not is_synthetic else data
    is_path = isinstance(source, Path)
    if is_synthetic:
        index = synthetic_index(synthetic)
    elif is_path and not reading.layout and (ijb := read_ijb(source)):
        index = ijb
    elif is_path and labels_only and is_gallery(source):
        stored = read_embeddings(source, str(source), keeps_failures=True)
        index = index_of_vectors(stored, renames, reading.layout, source.is_dir(), keeps_unknown)
        renames = {}
    elif anonymous and not reading.layout and (images := read_unlabelled(source, reading.skip_unreadable)):
        index = images
    elif is_path and source.is_dir():
        index = _read_tree(source, reading.layout)
    elif is_path and source.suffix.lower() in (RECORDS, PACK):
        index = container(str(source)).index()
        if index.identified and reading.labels is None:
            side = side_table.list_near(source, index.table["identity"].unique())
    else:
        if is_path and source.name.lower() == _MORPH_TABLE:
            renames = renames or _MORPH_COLUMNS
        index = read_manifest(source, labels_only, renames, reading.skip_unreadable, anonymous, keeps_unknown)
        renames = {}
    if renames:  # No reader has used them.
        raise InputError(f"--columns renames a table's columns, but {index.source} is no table.")
    if reading.layout is not None and not index.in_folder_order:
        raise InputError(f"--layout describes a folder of images, but {index.source} is not one.")
    if side is not None and is_landmarks:
        index = landmarks.from_lists(index, [side])
    elif side is not None:
        index = side_table.with_labels(index, side, reading.renames)
    if keeps_unknown or not anonymous:
        index = identities.without_placeholders(index, reading.missing, keeps_unknown)
    return grouping.without_markers(index, reading.missing) if reading.missing else index


def label_doubts(
    index: Index, source: SourceSettings, reading: ReadSettings, attributes: Sequence[str]
) -> list[str]:
    """Notes on the labels that an audit will use. `index` still has its own groups."""
    columns = [*(source.group_by or ["group"]), *attributes]
    return list(grouping.doubts(index, columns, reading.missing is not None))


def load_pairs(
    source: SourceSettings, index: Index | None, split: str, missing: Sequence[str] | None = None
) -> PairList | None:
    """The list that `--pairs` names, or else the synthetic set's own for `split`."""
    path = None if source.pairs is None else Path(source.pairs).expanduser()
    if path is not None and not path.exists():
        raise InputError(f"Cannot read {path}: it does not exist.")
    if index is not None and index.of_templates:
        path = path or index.template_pairs
        return None if path is None else read_template_pairs(path, index)
    if path is not None:
        folder = None if source.pair_images is None else Path(source.pair_images).expanduser()
        pairs = read_pairs(path, index, folder)
        if pairs.is_outside and path.suffix.lower() != PACK:
            images = _with_folders_labels(pairs.images, source.group_by, missing)
            return dataclasses.replace(pairs, images=images)
        return pairs
    if source.pair_images is not None:
        raise InputError("--pair_images needs --pairs.")
    if index is not None and index.synthetic and synthetic_pairs(index, split).exists():
        return read_pairs(synthetic_pairs(index, split), index)
    return None


def _with_folders_labels(images: Index, group_by: Sequence[str], missing: Sequence[str] | None) -> Index:
    """A list's outside images, with the labels that their folder would have as `--data`.

    The list has settled who is who. They keep their own groups if they lack a column of `group_by`.
    """
    manifest = images.root / "labels.csv"
    try:
        if manifest.is_file():
            known = read_manifest(manifest, may_lack=True, anonymous=True)
        else:
            known = _read_tree(images.root, None)
    except InputError as error:
        note = Note("pair_labels_unread", f"The pair list's images have no labels from {manifest}. {error}")
        return dataclasses.replace(images, notes=(note,)) if manifest.is_file() else images
    table = known.table.drop(columns=["path", "identity", "split", *Index.LANDMARKS], errors="ignore")
    table = table.set_axis(list(map(os.path.abspath, known.files())))
    files = list(map(os.path.abspath, images.files()))
    found = table[~table.index.duplicated()].reindex(files).reset_index(drop=True)
    found = found.fillna(dict.fromkeys(found.columns.drop("age"), ""))
    found["group"] = found["group"].mask(found["group"] == "", images.table["group"])
    labelled = images.assign(**found)
    if missing:
        labelled = grouping.without_markers(labelled, missing)
    has_columns = all(grouping.Attribute.parse(each).column in found for each in group_by)
    columns = group_by if has_columns else ()
    notes = tuple(grouping.doubts(labelled, columns or ["group"], missing is not None))
    return dataclasses.replace(grouping.regroup(labelled, columns), notes=notes)


def synthetic_index(settings: SyntheticSettings) -> Index:
    index = read_manifest(synthetic_manifest(settings))
    return dataclasses.replace(index, source="synthetic", layout="synthetic faces", synthetic=True)


def _main_file(data: str | os.PathLike) -> Path:
    """The manifest or RecordIO file that a folder stands for, or else the path itself."""
    path = Path(data).expanduser()
    if not data or not path.exists():
        raise InputError(f"--data={data} does not exist. Give {DATA_HELP}")
    if path.is_file():
        return path.with_suffix(RECORDS) if path.suffix == ".idx" else path
    files = {file.name.lower(): file for file in path.iterdir() if not file.name.startswith(".")}
    if (path / PREPARED).exists() and "labels.csv" not in files:
        raise InputError(f"{path} is not complete. Repeat its prepare command to finish it.")
    records = [name for name in files if name.endswith(RECORDS)]
    main_records = records[0] if len(records) == 1 else "train.rec"
    for name in ("labels.csv", _MORPH_TABLE, main_records):
        if name in files and files[name].is_file():
            return files[name]
    if records:
        raise InputError(f"{path} has several RecordIO files. Name one, as in --data={files[min(records)]}.")
    # BUPT's RecordIO edition has its records in a folder beside its list.
    has_list = len(files) < _FEW_FILES and any(name.endswith(".lst") for name in files)
    below = list(path.glob(f"*/*{RECORDS}")) if has_list else []
    return below[0] if len(below) == 1 else path


def index_of_vectors(
    stored: Vectors, renames: Mapping[str, str], layout: str | None, is_folder: bool, keeps_unknown: bool
) -> Index:
    """The labels that are kept with them. In a folder, or with a `layout`, the files' names may be those."""
    table = pd.DataFrame() if stored.labels is None else stored.labels.drop(columns="path", errors="ignore")
    by_files = stored.paths is not None and (layout is not None or (is_folder and stored.labels is None))
    if by_files and stored.paths is not None:
        table = table.assign(identity=file_names.people_in_names(stored.name, stored.paths, layout))
    else:
        table = identities.with_identity(table, renames, stored.name)
    table = clean_labels(stored.name, table.rename_axis(table.index.name or "row"))
    if not keeps_unknown:
        refuse_empty(stored.name, table["identity"])
    if "path" not in table:
        table["path"] = "" if stored.paths is None else stored.paths.astype(object)
    return Index(table, Path(), stored.name, "gallery", in_folder_order=by_files)


def _read_tree(root: Path, layout: str | None) -> Index:
    """RFW's test set has its images in `data` and its landmarks in `txts`, perhaps some folders down."""
    inside = [path / "test" for path in (root, root / "images", root / "RFW", root / "RFW/images")]
    above = [root.parent] if root.name == "data" else []
    for base in (*inside, root, *above):
        if layout is None and (base / "data").is_dir() and (lists := sorted(base.glob("txts/*/*_lmk.txt"))):
            index = read_folder(base / "data", "group/person")
            return dataclasses.replace(landmarks.from_lists(index, lists), layout="RFW")
    return read_folder(root, layout)
