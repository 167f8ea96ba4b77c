"""The images that a remedy is fitted on, and their labels."""

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.errors import InputError
from tffair.io.cells import is_blank_number, to_numbers
from tffair.matching.remedies.base import Labels

FEWEST_PEOPLE, FEWEST_WITH_TWO_IMAGES = 12, 8
MOST_IMAGES, MOST_GROUPS = 12_000, 50
_MOST_OF_ONE, _FEWEST_OF_ONE = 20, 3
_MOST_CLASSES = 50


def choose_images(people: Index) -> Index:
    """At most `MOST_IMAGES`, in the order of their groups. Images are given up before people are."""
    table = people.table.sort_values(["identity", "path"], kind="stable").sample(frac=1, random_state=0)
    ranks = table.groupby("identity").cumcount()
    limits = (each for each in range(_MOST_OF_ONE, 0, -1) if np.sum(ranks < each) <= MOST_IMAGES)
    table = table[ranks < max(next(limits, 0), _FEWEST_OF_ONE)]
    totals = table["identity"].value_counts()[by_hash(table["identity"].unique())].cumsum()
    table = table[table["identity"].isin(totals.index[totals <= MOST_IMAGES])]
    sample = people.take(table.sort_values("group", kind="stable").index.to_numpy())
    sizes = sample.table["identity"].value_counts()
    if len(sizes) < FEWEST_PEOPLE or np.sum(sizes > 1) < FEWEST_WITH_TWO_IMAGES:
        raise InputError(
            f"{people.source} has {len(sizes)} people outside the test split, {np.sum(sizes > 1)} of them "
            "with two images or more. "
            f"Fitting a remedy needs at least {FEWEST_PEOPLE} and {FEWEST_WITH_TWO_IMAGES}. Add people, or "
            "test on fewer."
        )
    if (groups := len(sample.names("group"))) > MOST_GROUPS:
        raise InputError(
            f"There are {groups} groups, and debias takes at most {MOST_GROUPS}. Choose another column with "
            "--group_by."
        )
    return sample


def labels_of(sample: Index, nuisance: str | None) -> Labels:
    """Without a `nuisance` that varies within enough people, the labels have no terms for one."""
    people, names = pd.factorize(sample.table["identity"])[0], sample.names("group")
    terms = _terms(sample, (nuisance or "age").strip().lower())
    changing = (pd.DataFrame(terms).groupby(people).nunique() > 1).any(axis=1).sum()
    if changing < FEWEST_WITH_TWO_IMAGES:
        if nuisance:
            raise InputError(
                f"--nuisance={nuisance} varies between the images of {changing} people outside the test "
                "split, "
                f"and removing it needs {FEWEST_WITH_TWO_IMAGES}."
            )
        terms = terms[:, :0]
    return Labels(people, sample.codes("group", names), len(names), terms)


def _terms(sample: Index, column: str) -> np.ndarray:
    """A cubic in a number, or in the logarithm of age. Other labels give a term for each class."""
    table = sample.table
    usable = [name for name in table if name not in ("path", "identity", "split", Index.ROW, Index.AGE_TEXT)]
    if column not in usable:
        raise InputError(f"--nuisance can be {', '.join(usable)} in {sample.source}, but not {column!r}.")
    if column == "age" and Index.AGE_TEXT not in table:
        numbers = np.log1p(table["age"])
    else:
        cells = table[Index.AGE_TEXT if column == "age" else column].astype(object)
        numbers = to_numbers(cells)
        if (numbers.isna() & ~is_blank_number(cells)).any():
            codes, classes = pd.factorize(cells.mask(cells == ""))
            if len(classes) > _MOST_CLASSES:
                return np.empty((len(table), 0))
            return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(classes)))
    return ((numbers - numbers.mean()) / (numbers.std() or 1)).to_numpy(float)[:, None] ** [1, 2, 3]
