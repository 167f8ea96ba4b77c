"""Which images are enrolled and which are probes: by the column `role`, or else by a seeded split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.splits import by_hash
from tffair.errors import InputError

_ROLES = {
    **dict.fromkeys(["gallery", "enrol", "enroll", "enrolled", "reference"], "gallery"),
    **dict.fromkeys(["probe", "probes", "query"], "probe"),
    "": "",
}


class GallerySplit(NamedTuple):
    """The rows that are enrolled in one gallery, and the rows that search it."""

    entries: np.ndarray
    probes: np.ndarray


def given_roles(table: pd.DataFrame, source: str) -> np.ndarray | None:
    """Each row's role: "gallery", "probe" or "". None if no column `role` has those words."""
    if "role" not in table:
        return None
    roles = table["role"].astype(object).str.lower().map(_ROLES)
    if not roles.isin(["gallery", "probe"]).any():
        return None
    if roles.isna().any():
        unknown = table["role"][roles.isna()].iloc[0]
        raise InputError(f"In {source}, the role {unknown!r} is not gallery or probe.")
    return roles.to_numpy()


def roles_of(table: pd.DataFrame, source: str) -> np.ndarray | None:
    """Like `given_roles`, but both roles must occur."""
    roles = given_roles(table, source)
    for role, lack in {"gallery": "the gallery is empty", "probe": "there is nobody to search for"}.items():
        if roles is not None and role not in roles:
            raise InputError(f"No scored row of {source} has the role {role}, so {lack}.")
    return roles


def are_separate_trials(table: pd.DataFrame) -> bool:
    """Whether the probes name their galleries, as in IJB-A's splits. These then share people and images."""
    roles = given_roles(table, "the data")
    return roles is not None and "gallery" in table and bool((table["gallery"][roles == "probe"] != "").any())


def galleries_of(table: pd.DataFrame, source: str, unenrolled_share: float, seed: int) -> list[GallerySplit]:
    """A column `gallery` names several. A probe searches the one that it names, or else each of them."""
    roles = roles_of(table, source)
    if roles is None:
        return [_divide(table, unenrolled_share, seed)]
    names = table["gallery"].to_numpy() if "gallery" in table else np.full(len(table), "")
    known = sorted(set(names[roles == "gallery"]))
    if empty := set(names[roles == "probe"]) - {"", *known}:
        raise InputError(f"In {source}, a probe names the gallery {min(empty)!r}, which is empty.")
    return [
        GallerySplit(
            np.flatnonzero((roles == "gallery") & (names == name)),
            np.flatnonzero((roles == "probe") & np.isin(names, ["", name])),
        )
        for name in known
    ]


def _divide(table: pd.DataFrame, unenrolled_share: float, seed: int) -> GallerySplit:
    """The same share of each group is not enrolled. The others enrol one image, and search with the rest."""
    keys = table["path"].astype(str) if "path" in table else pd.Series("", table.index)
    order = pd.util.hash_array(f"{seed}" + keys.to_numpy(object)).argsort(kind="stable")
    firsts = table.reset_index(drop=True).iloc[order].drop_duplicates("identity")
    entries = []
    for _, people in firsts.groupby("group"):
        rows = pd.Series(people.index, people["identity"].astype(str))
        # The splits take people in the order of the plain hash, which must not decide who is enrolled too.
        shuffled = by_hash(rows.index, -1 - seed)
        unenrolled = int(unenrolled_share * len(rows))
        entries += rows[shuffled[unenrolled:]].tolist()
    return GallerySplit(np.sort(entries), np.setdiff1d(np.arange(len(table)), entries))
