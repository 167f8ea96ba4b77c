"""Who a face belongs to. It is known from the data or asked for, and never guessed."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tffair.data.image_paths import IMAGE_NAME
from tffair.data.index import Index
from tffair.data.readers.tabular.cells import PART_OF_A_NAME, may_name_people, missing_markers
from tffair.data.spelling import in_any_case
from tffair.errors import InputError

KEY = "key"  # The column of the names under which a JSON file lists its vectors.
_PLAIN_COLUMNS = (KEY, "name", "person", "label")
_NOBODY = re.compile("un(known|identified|recogni[sz]ed|defined)([ _-]?(person|face|user))?|no[ _-]?match")
_ALSO_NAMES = ("Na", "Nan", "Nat", "Nil")  # Real first names, when they are spelled so.


class UnknownPeopleError(InputError):
    """The data does not say who each face is. A search can do without that, and an enrolment cannot."""


class RivalColumnsError(UnknownPeopleError):
    """The data names people, in columns among which only the user can choose."""


def with_identity(labels: pd.DataFrame, renames: Mapping[str, str], source: str) -> pd.DataFrame:
    """The labels beside some vectors, with the person's column named `identity`, after the `renames`."""
    if absent := [theirs for theirs in renames if theirs not in labels]:
        raise InputError(
            f"{source} has no column {absent[0]!r}, which --columns names. Beside its vectors it has: "
            f"{', '.join(labels) or 'nothing'}."
        )
    displaced = [ours for ours in renames.values() if ours in labels and ours not in renames]
    labels = labels.drop(columns=displaced).rename(columns=renames)
    if "identity" in renames.values():
        return labels
    return labels.assign(identity=labels[_column_of_people(labels, source)])


def _column_of_people(labels: pd.DataFrame, source: str) -> str:
    named = filter(may_name_people, labels)
    possible = [name for name in named if not re.fullmatch(IMAGE_NAME, labels[name].iloc[0])]
    if "identity" in possible:
        return "identity"
    # An id that never recurs may well number the rows.
    rivals = [name for name in possible if name != "id" or not labels[name].is_unique]
    plain = [name for name in (*_PLAIN_COLUMNS, "id") if name in rivals]
    if plain and all(_stands_for(labels[plain[0]], labels[name]) for name in rivals):
        return plain[0]
    if not len(labels.columns):
        raise UnknownPeopleError(
            f"{source} does not say who each face is. Give a manifest with the column identity."
        )
    raise (RivalColumnsError if rivals else UnknownPeopleError)(
        f"{source} does not say who each face is beyond doubt. Beside its vectors it has "
        f"{', '.join(labels)}. {_advice(labels[rivals or possible or list(labels)])}"
    )


def _advice(candidates: pd.DataFrame) -> str:
    """It names the column that tells most people apart, and never a part of their names."""
    parts = list(filter(PART_OF_A_NAME.fullmatch, candidates))
    if parts and "name" in candidates:  # Beside a first name, it is the surname.
        parts.append("name")
    counts = candidates.drop(columns=parts).nunique()
    if counts.empty or counts.max() < candidates.nunique().max():
        return "Add a column identity that differs from one person to the next, such as their whole names."
    return f"Name the person's column, as in --columns=identity:{counts.iloc[::-1].idxmax()}."


def _stands_for(names: pd.Series, other: pd.Series) -> bool:
    """Whether both divide the rows alike, and no value of the `other` could be taken for another's name."""
    if names.equals(other):
        return True
    divide_alike = np.array_equal(pd.factorize(names)[0], pd.factorize(other)[0])
    return divide_alike and not names.isin(other).any()


def placeholders(names: pd.Series) -> list[str]:
    """The identities that programs write when they do not know the person."""
    distinct = pd.Series(names.unique().tolist(), dtype=object)
    found = {*missing_markers(distinct), *(each for each in distinct if _NOBODY.fullmatch(each.lower()))}
    return sorted(found - set(_ALSO_NAMES))


def without_placeholders(index: Index, missing: Sequence[str] | None, keeps_unknown: bool) -> Index:
    """Empties the identities that are listed as `missing`, and asks about others that look so.

    Unless it `keeps_unknown`, every face needs a person.
    """
    names = index.table["identity"].astype(object)
    if index.in_folder_order:  # Under a group's folder, a person's name begins with the group's.
        names = names.map({each: each.rpartition("/")[2] for each in names.unique()})
    markers = {in_any_case(each) for each in missing or ()}
    listed = [each for each in names.unique() if in_any_case(each) in markers] if markers else []
    if listed and not keeps_unknown:
        raise InputError(
            f"In {index.source}, the identity {listed[0]!r} means unknown, and this command needs to know "
            "every face's person. Remove those faces."
        )
    is_unknown = names.isin(listed)
    doubtful = [] if missing == () else placeholders(names[~is_unknown])
    if doubtful:
        all_markers = ",".join([*(missing or ()), *doubtful])
        if_unknown = f"add --missing={all_markers}" if keeps_unknown else "remove those faces"
        raise InputError(
            f"In {index.source}, {names.isin(doubtful).sum():,} of the faces have the identity "
            f"{' or '.join(map(repr, doubtful))}, which may be many people. If it means unknown, "
            f"{if_unknown}. If it is one person's name, add --missing= with nothing after it."
        )
    if not listed:
        return index
    return index.assign(identity=index.table["identity"].astype(object).mask(is_unknown, ""))
