"""The images that a remedy is fitted on, and their labels."""

import dataclasses

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.debiasing.holding import Holding, holding_of
from tffair.debiasing.neighbourhoods import Neighbourhoods
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.io.cells import is_blank_number, to_numbers
from tffair.matching.metrics import Metric
from tffair.matching.remedies.base import Faces, Labels
from tffair.matching.remedies.remedy import Remedy

FEWEST_PEOPLE = 12
FEWEST_WITH_TWO_IMAGES = 8
MOST_IMAGES = 12_000
MOST_GROUPS = 50
_MOST_OF_ONE = 20
_FEWEST_OF_ONE = 3
_MOST_FOR_CHOICE = 5000
_MOST_OF_ONE_FOR_CHOICE = 12
_MOST_CLASSES = 50


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """The fitting people's faces.

    Attributes:
        embeddings: With the lengths that the encoder gave them.
        plain: The remedy without any part, which gave the `faces`.
        told: One-hot rows of their groups.
        labels: Its groups are the `holding`'s classes.
        sets_threshold: Marks the faces on which the thresholds are set.
    """

    embeddings: np.ndarray
    plain: Remedy
    faces: Faces
    told: np.ndarray
    labels: Labels
    neighbourhoods: Neighbourhoods
    holding: Holding
    sets_threshold: np.ndarray

    @classmethod
    def of(
        cls,
        people: Index,
        embeddings: np.ndarray,
        sets_threshold: np.ndarray,
        metric: Metric,
        is_crossed: bool,
        settings: DebiasSettings,
    ) -> "Sample":
        labels = labels_of(people, settings.nuisance or ("age" if "nuisance" in settings.remedies else None))
        groups = Classes(labels.groups, people.names("group"))
        embeddings = np.asarray(embeddings, np.float32)
        origin = np.average(metric.prepare(embeddings), axis=0, weights=labels.weights).astype(np.float32)
        plain = Remedy(metric, origin, groups.names)
        told = plain.one_hot(groups.codes)
        faces = plain.faces(embeddings, told)

        neighbourhoods = Neighbourhoods.fit(faces.vector, labels)
        near = neighbourhoods.of(faces.vector)
        holding = holding_of(labels, groups, near, is_crossed, settings.fmr[0], settings.confidence)
        labels = labels._replace(
            groups=holding.classes.codes, group_count=len(holding.classes.names), neighbourhoods=near.codes
        )
        return cls(embeddings, plain, faces, told, labels, neighbourhoods, holding, sets_threshold)

    def for_choice(self) -> "Sample":
        """Fewer images of each person, and if that is not enough, fewer of the people who have only one."""
        people = self.labels.people
        ranks = pd.Series(people).groupby(people).cumcount().to_numpy()
        is_single = np.bincount(people)[people] == 1
        turns = np.where(is_single, _FEWEST_OF_ONE - 0.5, ranks)
        order = np.lexsort([np.random.default_rng(0).random(people.max() + 1)[people], turns])
        rows = np.sort(order[ranks[order] < _MOST_OF_ONE_FOR_CHOICE][:_MOST_FOR_CHOICE])
        return dataclasses.replace(
            self,
            embeddings=self.embeddings[rows],
            faces=self.faces.take(rows),
            told=self.told[rows],
            labels=self.labels.take(rows),
            holding=self.holding.take(rows),
            sets_threshold=self.sets_threshold[rows],
        )


def at_most(people: Index, most_of_one: int) -> Index:
    """At most `MOST_IMAGES`, in an order that the rows' own does not affect. Images go before people do."""
    table = people.table.sort_values(["identity", "path"], kind="stable").sample(frac=1, random_state=0)
    ranks = table.groupby("identity").cumcount()
    limits = (each for each in range(most_of_one, 0, -1) if np.sum(ranks < each) <= MOST_IMAGES)
    table = table[ranks < max(next(limits, 0), _FEWEST_OF_ONE)]
    totals = table["identity"].value_counts()[by_hash(table["identity"].unique())].cumsum()
    table = table[table["identity"].isin(totals.index[totals <= MOST_IMAGES])]
    return people.take(table.index.to_numpy())


def choose_images(people: Index) -> Index:
    """Those to fit on."""
    sample = at_most(people, _MOST_OF_ONE)
    sizes = sample.table["identity"].value_counts()
    if len(sizes) < FEWEST_PEOPLE or np.sum(sizes > 1) < FEWEST_WITH_TWO_IMAGES:
        raise InputError(
            f"{people.source} has {len(sizes)} people outside the test split, {np.sum(sizes > 1)} of them "
            f"with two images or more. Fitting a remedy needs at least {FEWEST_PEOPLE} and "
            f"{FEWEST_WITH_TWO_IMAGES}. Add people, or test on fewer."
        )
    if (groups := len(sample.names("group"))) > MOST_GROUPS:
        raise InputError(
            f"There are {groups} groups, and debias takes at most {MOST_GROUPS}. Choose another column with "
            "--group_by."
        )
    return sample


def labels_of(sample: Index, nuisance: str | None) -> Labels:
    """Without a `nuisance` that varies within enough people, the labels have no terms for one."""
    people = pd.factorize(sample.table["identity"])[0]
    names = sample.names("group")
    terms = _terms(sample, (nuisance or "age").strip().lower())
    changing = (pd.DataFrame(terms).groupby(people).nunique() > 1).any(axis=1).sum()
    if changing < FEWEST_WITH_TWO_IMAGES:
        if nuisance:
            raise InputError(
                f"--nuisance={nuisance} varies between the images of {changing} people outside the test "
                f"split, and removing it needs {FEWEST_WITH_TWO_IMAGES}."
            )
        terms = terms[:, :0]
    return Labels(people, sample.codes("group", names), len(names), terms, np.zeros(len(people), int))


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
    standardised = (numbers - numbers.mean()) / (numbers.std() or 1)
    return standardised.to_numpy(float)[:, None] ** [1, 2, 3]
