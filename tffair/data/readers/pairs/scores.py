"""The reader of score files: one row for each pair."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.pairs import MOST_FOLDS
from tffair.data.readers.labels.columns import clean_ages, clean_splits
from tffair.data.readers.pairs.failed_comparisons import scores_in
from tffair.data.readers.tabular.cells import SAME_NAMES, are_genuine, refuse_rows, to_flags, to_numbers
from tffair.data.readers.tabular.delimited_text import HEAD_LINES, Watch, read_text
from tffair.data.readers.tabular.tables import Columns, read_table
from tffair.data.spelling import in_one_spelling, refuse_near_spellings
from tffair.errors import InputError

_SIDES = ("_a", "_b")
_REQUIRED = [("score", "same"), ("score", "identity_a", "identity_b")]
_LABELS = ("identity", "group", "age")
_ONE_NUMBER_A_LINE = re.compile(r"\s*(-?\d+(,\d+)?[^\S\n]*\n\s*)*")
_BFW = {"p1": "identity_a", "p2": "identity_b", "att1": "group_a", "att2": "group_b"}
_BFW_MORE = {"g1": "gender1", "g2": "gender2", "e1": "ethnicity1", "e2": "ethnicity2", "id1": "bfw"}
_BFW_SCORES = ("vgg16", "resnet50", "senet50", "sphereface")


class ScoreTable(NamedTuple):
    """Pair n joins the rows `first[n]` and `second[n]` of `images`, which has each set of labels once.

    `val` marks the pairs that set thresholds, and `folds` gives each pair's fold if the file does.
    """

    images: Index
    first: np.ndarray
    second: np.ndarray
    scores: np.ndarray
    same: np.ndarray
    val: np.ndarray
    folds: np.ndarray | None = None


class TwoFiles(NamedTuple):
    """The genuine pairs' scores and the impostors', each as a path or an array."""

    genuine: Any
    impostor: Any


def _with_sides(names: list[str]) -> list[str]:
    """Columns such as `age1` and `age2`, or `age a` and `age b`, become `age_a` and `age_b`."""
    stems = [re.sub(r"[ ._-]?[12]$", "", name) for name in names]
    renamed = []
    for stem, name in zip(stems, names, strict=True):
        is_numbered = stem not in (name, "") and stems.count(stem) == 2
        if is_numbered:
            renamed.append(stem + _SIDES[int(name[-1]) - 1])
        else:
            renamed.append(re.sub(r"[ .-]([ab])$", r"_\1", name))
    return renamed


def _aliases(names: list[str]) -> list[str]:
    if _BFW.keys() <= set(names):
        names = [_BFW.get(name, name) if _BFW.get(name) not in names else name for name in names]
        names = [_BFW_MORE.get(name, name) for name in names]
    elif "identity_a" not in names:
        names = [re.sub(r"^(?:id|subject|person)(?=[ ._-]?[12ab]$)", "identity", name) for name in names]
    names = _with_sides(names)
    label = next((name for name in SAME_NAMES if name in names and "same" not in names), None)
    return ["same" if name == label else name for name in names]


def _guess(name: str, rows: pd.DataFrame) -> Sequence[str] | None:
    """A score beside its label, or after two identities."""
    if rows.shape[1] == 1 and to_numbers(rows[0]).notna().any():
        raise InputError(f"{name} has scores without labels. Give two files: --genuine=FILE --impostor=FILE.")
    if models := [cell for cell in rows.iloc[0] if cell in _BFW_SCORES]:
        choice = f"--columns=score:{models[0]}"
        raise InputError(f"{name} has the scores of {', '.join(models)}. Choose one, as in {choice}.")
    is_label = [bool((to_flags(rows[n]) >= 0).all()) for n in rows]
    is_score = [bool(to_numbers(rows[n]).notna().all()) and not is_label[n] for n in rows]
    if len(is_label) == 2 and any(is_label) and any(is_score):
        return ["same" if each else "score" for each in is_label]
    if len(is_label) == 3 and is_score[2] and not any(is_label) and not rows[2].str.isdecimal().all():
        return ["identity_a", "identity_b", "score"]
    return None


def read_scores(
    source: Path | TwoFiles | Any,
    name: str,
    renames: Mapping[str, str] = {},
    asked: Collection[str] = (),
    watch: Watch = lambda chunk: None,
    marks: Sequence[str] | None = None,
) -> ScoreTable:
    """`source` is a file, a DataFrame or a mapping of columns.

    Of its further columns, only the `asked` are read. A score that is one of the `marks` becomes NaN.
    """
    if isinstance(source, TwoFiles):
        table = _two_files(source, marks)
        scores = table.pop("score").to_numpy()
    else:
        known = {"score", "same", "split", "fold", "bfw", *_LABELS, *asked}
        wanted = known | {column + side for column in known for side in _SIDES}
        columns = Columns(_REQUIRED, renames, _aliases, lambda rows: _guess(name, rows), wanted, ["score"])
        table = read_table(source, name, columns, compact=True, watch=watch)
        scores = scores_in(name, table.pop("score"), marks)
    if "bfw" in table:  # Its people are the folders of its images.
        for side in ("identity_a", "identity_b"):
            table[side] = table[side].map(posixpath.dirname).astype("category")
    table = table.loc[:, [column == "same" or (table[column] != "").any() for column in table]]
    labels = [column for column in (*_LABELS, *asked) if column != "fold"]
    images, first, second = _images(name, table, labels)
    identified = "identity_a" in table
    people = images["identity"].cat.codes.to_numpy() if identified else None
    same = _same(name, table, None if people is None else people[first] == people[second])
    val = np.zeros(len(table), bool)
    if "split" in table:
        splits = clean_splits(name, table["split"])
        refuse_rows(name, table["split"], splits == "train", "is not val or test; remove the training pairs")
        val = ((splits == "val") & (splits == "test").any()).to_numpy()
    has_folds = "fold" in table and 1 < table["fold"].nunique() <= MOST_FOLDS
    folds = pd.factorize(table["fold"])[0].astype(np.int16) if has_folds else None
    index = Index(images, Path(), name, "score file", identified=identified)
    return ScoreTable(index, first, second, scores, same, val, folds)


def _two_files(files: TwoFiles, marks: Sequence[str] | None) -> pd.DataFrame:
    parts = [_scores_alone(source, kind, marks) for kind, source in files._asdict().items()]
    same = pd.Categorical.from_codes(np.repeat([0, 1], list(map(len, parts))), ["1", "0"])
    return pd.DataFrame({"score": np.concatenate(parts), "same": same})


def _scores_alone(source: Any, kind: str, marks: Sequence[str] | None) -> np.ndarray:
    """The score is a file's column of that name, or without a header the last."""

    def last(rows: pd.DataFrame) -> Sequence[str] | None:
        is_number = to_numbers(rows.iloc[:, -1]).notna().iloc[0]
        return [""] * (rows.shape[1] - 1) + ["score"] if is_number else None

    name = str(source) if isinstance(source, Path) else f"the {kind} scores"
    if isinstance(source, Path) and source.suffix.lower() == ".npy":
        source = np.load(source)
    elif isinstance(source, Path) and _ONE_NUMBER_A_LINE.fullmatch(read_text(source, HEAD_LINES) + "\n"):
        source = read_text(source).split()  # As a table, it would be cut at its decimal commas.
    table = source if isinstance(source, Path) else {"score": np.ravel(source)}
    columns = Columns([("score",)], guess=last, wanted=["score"], numbers=["score"])
    return scores_in(name, read_table(table, name, columns, compact=True)["score"], marks)


def _same(name: str, table: pd.DataFrame, by_identities: np.ndarray | None) -> np.ndarray:
    if "same" not in table:
        if by_identities is None:
            raise InputError(f"{name} has neither the column same nor any identities.")
        return by_identities
    cells = table["same"].rename("value of same")
    same = are_genuine(name, cells)
    if by_identities is not None:
        problem = "contradicts identity_a and identity_b, which must be equal exactly for the genuine pairs"
        refuse_rows(name, cells, same != by_identities, problem)
    return same.to_numpy()


def _images(name: str, table: pd.DataFrame, labels: list[str]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Each different set of labels, and which of them each pair's first and second image has.

    A column `x` holds for both images of a pair; `x_a` and `x_b` hold for one each.
    """
    keys: Any = np.zeros(2 * len(table), np.int32)
    columns = {}
    count = 1
    for label in dict.fromkeys(labels):
        sides = [label + side for side in _SIDES if label + side in table]
        if len(sides) == 1:
            absent = label + _SIDES[sides[0].endswith("_a")]
            raise InputError(f"{name} has one of the columns {label}_a and {label}_b. Fill in {absent} too.")
        if not sides and (label not in table or label == "identity"):
            continue
        both = pd.api.types.union_categoricals([table[side] for side in sides or [label] * 2])
        if label == "identity":
            for side in sides:
                problem = "is empty; give every identity, or leave out both columns"
                refuse_rows(name, table[side], table[side] == "", problem)
            person, names = pd.factorize(in_one_spelling(pd.Series(both.categories, dtype=object)))
            both = both if len(names) == len(person) else pd.Categorical.from_codes(person[both.codes], names)
        columns[label] = both
        values = len(both.categories)
        kind = np.int32 if count * values < 2**31 else np.int64
        combined, distinct = pd.factorize(keys.astype(kind) * values + both.codes, size_hint=1024)
        keys = combined.astype(np.int32)
        count = len(distinct)
    example = np.zeros(count, np.int32)
    example[keys] = np.arange(len(keys), dtype=np.int32)
    images = pd.DataFrame({label: both[example] for label, both in columns.items()}, pd.RangeIndex(count))
    if "identity" in images:
        refuse_near_spellings(name, images["identity"], any_case=False)
    else:
        images["identity"] = np.arange(count)
    return clean_ages(images), keys[: len(table)], keys[len(table) :]
