"""IJB-B and IJB-C as insightface distributes them, and IJB-A with its ten splits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from tffair.data.crop_format import HEIGHT, TEMPLATE
from tffair.data.index import Index
from tffair.data.readers.labels.columns import clean_paths
from tffair.data.readers.pairs import template_pairs
from tffair.data.readers.tabular.cells import refuse_rows, to_flags, to_numbers
from tffair.data.readers.tabular.tables import Columns, read_table
from tffair.errors import InputError
from tffair.notes import Note

_FACES = "_face_tid_mid.txt"
_NAMES = {"template_id": "template", "subject_id": "identity", "file": "path", "media_id": "media"}
_BOX = ["face_x", "face_y", "face_width", "face_height"]
_A_LISTS = {
    "11_sets/*/verify_metadata": "",
    "1N_sets/*/search_gallery": "gallery",
    "1N_sets/*/search_probe": "probe",
}


def read_ijb(root: Path) -> Index | None:
    """None if the folder is none of them."""
    if len(lists := list(root.glob(f"meta/ijb[bc]{_FACES}"))) == 1:
        return _read_b_or_c(root, lists[0].name.removesuffix(_FACES))
    return _read_a(root) if (root / "IJB-A_11_sets").is_dir() else None


def _headerless(file: Path, names: Sequence[str]) -> pd.DataFrame:
    columns = Columns([names], {str(n): name for n, name in enumerate(names, 1)})
    return read_table(file, str(file), columns).reset_index(drop=True)


def _metadata(file: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    def ours(names: list[str]) -> list[str]:
        return [_NAMES.get(name, name) for name in names]

    columns = Columns([needed], aliases=ours, wanted={*needed, *optional})
    return read_table(file, str(file), columns)


def _read_b_or_c(root: Path, stem: str) -> Index:
    faces = root / f"meta/{stem}{_FACES}"
    points = root / f"meta/{stem}_name_5pts_score.txt"
    pairs = root / f"meta/{stem}_template_pair_label.txt"
    table = _headerless(faces, ["path", "template", "media"])
    detected = _headerless(points, ["path", *Index.LANDMARKS, "quality"])
    if not detected["path"].equals(table["path"]):
        raise InputError(f"{points} and {faces} must list the same images in the same order.")
    table = pd.concat([table, detected.drop(columns="path")], axis=1)
    table["path"] = "loose_crop/" + table["path"]
    notes = []

    searched = []
    galleries = sorted(root.glob(f"meta/{stem}_1N_gallery_*.csv"))
    for file in [*galleries, *root.glob(f"meta/{stem}_1N_probe_mixed.csv")]:
        role, name = file.stem.split("_")[-2:]
        own = _metadata(file, ["template", "identity"])
        searched.append(own.assign(role=role, gallery=name if role == "gallery" else ""))
    if searched:
        known = pd.concat(searched).drop_duplicates("template").set_index("template")
        table = table.join(known, on="template").fillna("")
    if not searched or (table["identity"] == "").any():
        table = table.drop(columns=["role", "gallery"], errors="ignore")
        table["identity"] = _linked_by_pairs(table["template"], pairs)
        text = (
            f"The 1N lists in {faces.parent} do not name every template's subject, so templates count as one "
            "person only if genuine pairs link them. Trust the verification rates more than the search rates."
        )
        notes.append(Note("linked_by_pairs", text))
    return Index(table, root, str(root), f"IJB-{stem[-1].upper()}", notes=tuple(notes), template_pairs=pairs)


def _linked_by_pairs(templates: pd.Series, file: Path) -> np.ndarray:
    codes, names = pd.factorize(templates)
    pairs = template_pairs.read_list(file)
    genuine = pairs[to_flags(pairs["same"]) == 1]
    ends = np.array([names.get_indexer(genuine[side].astype(object)) for side in template_pairs.SIDES])
    ends = ends[:, (ends >= 0).all(axis=0)]
    links = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(names),) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(str).astype(object)[codes]


def _read_a(root: Path) -> Index:
    parts = []
    for pattern, role in _A_LISTS.items():
        for file in sorted(root.glob(f"IJB-A_{pattern}_*.csv")):
            own = _metadata(file, [*_NAMES.values(), *_BOX], ["gender", "skin_tone"])
            own[Index.LANDMARKS] = _points_in_boxes(file, own)
            names = template_pairs.split_name(file.parent) + own["template"]
            labels = {"template": names, "role": role, "gallery": file.parent.name if role else ""}
            parts.append(own.drop(columns=_BOX).assign(path=clean_paths(own["path"]), **labels))
    if not parts:
        raise InputError(f"{root / 'IJB-A_11_sets'} has no split with a verify_metadata file.")
    table = pd.concat(parts).drop_duplicates(["template", "path"]).fillna("")
    return Index(table, root, str(root), "IJB-A", template_pairs=root / "IJB-A_11_sets")


def _points_in_boxes(file: Path, table: pd.DataFrame) -> np.ndarray:
    """The landmarks of an upright face that fills the square around each box. The set has at most three."""
    boxes = table[_BOX].apply(to_numbers)
    for name in _BOX:
        refuse_rows(file, table[name], boxes[name].isna(), "is not a number")
    corners, sides = np.hsplit(boxes.to_numpy(), 2)
    points = (corners + sides / 2)[:, None] + (TEMPLATE / HEIGHT - 0.5) * sides.max(axis=1)[:, None, None]
    return points.reshape(len(table), -1).round(2).astype(str)
