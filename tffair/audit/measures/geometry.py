"""Where people's images lie around their centres: by group (Wang and Deng, 2020), and by age."""

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.data.readers.labels.grouping import AGE_GROUPS
from tffair.data.report_schema import Angles, CentreSimilarity, Report
from tffair.data.splits import by_hash
from tffair.matching.metrics import unit_rows


def _degrees(cosines: np.ndarray) -> np.ndarray:
    """NumPy's last digit depends on where an array lies in memory, and a report must repeat exactly."""
    return np.degrees(np.arccos(np.clip(cosines.astype(float), -1, 1))).round(8)


def diagnose(pairs: AllPairs) -> Report:
    """The sections `angles` and `centre_by_age`. People with one image are left out.

    Vectors that are compared by distance have no origin of their own, so angles are taken from their mean.
    """
    vectors = pairs.embeddings
    if pairs.metric.keeps_lengths:
        vectors = unit_rows(vectors - vectors.mean(axis=0))
    starts = np.flatnonzero(np.diff(pairs.people, prepend=-1))
    centres = unit_rows(np.add.reduceat(vectors, starts))
    cosines = np.einsum("nd,nd->n", vectors, centres[pairs.people]).astype(float)
    images = pairs.images[["identity", "group", "age"]].assign(person=pairs.people, cosine=cosines)
    images = images[np.bincount(pairs.people)[pairs.people] > 1]
    sections = Report()
    if angles := _angles(images, centres):
        sections["angles"] = angles
    if by_age := _by_age(images):
        sections["centre_by_age"] = by_age
    return sections


def _angles(images: pd.DataFrame, centres: np.ndarray) -> dict[str, Angles]:
    """The nearest of more people is nearer, so each group gives as many as the smallest has."""
    groups = {
        name: rows
        for name, rows in images[images["group"] != ""].groupby("group")
        if rows["person"].nunique() > 1
    }
    count = min((rows["person"].nunique() for rows in groups.values()), default=0)
    section: dict[str, Angles] = {}
    for name, rows in groups.items():
        people = rows.drop_duplicates("identity").set_index("identity", drop=False)
        chosen = people.loc[by_hash(people.index)[:count]]
        nearest = AllPairs(chosen, centres[chosen["person"]]).survey().rivals
        angles = pd.Series(_degrees(rows["cosine"].to_numpy()), rows.index)
        within = angles.groupby(rows["person"]).mean()
        between = _degrees(nearest)
        section[name] = Angles(within=float(within.mean()), between=float(between.mean()), people=count)
    return section


def _by_age(images: pd.DataFrame) -> dict[str, CentreSimilarity]:
    aged = images.dropna(subset="age")
    return {
        AGE_GROUPS.names[code]: {
            "similarity": float(rows["cosine"].mean()),
            "images": len(rows),
            "people": rows["person"].nunique(),
        }
        for code, rows in aged.groupby(AGE_GROUPS.codes(aged["age"].to_numpy()))
    }
