"""The images that a remedy is fitted on, with their labels, clusters and folds."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs, places_within
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_of
from tffair.audit.thresholds.safe_thresholds import HeldClasses, room_of
from tffair.data.index import Index
from tffair.data.readers.tabular.cells import is_blank_number, to_numbers
from tffair.data.splits import by_hash
from tffair.debiasing.held_groups import HeldGroups, held_groups
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.matching.metrics import Metric
from tffair.matching.remedies.base import Labels, RemediedFaces
from tffair.matching.remedies.centroids import alike_sets
from tffair.matching.remedies.remedy import Remedy

# These are choices, made for the reasons beside them.
FOLDS = 6  # Each copy of a remedy leaves out two, so it sees two thirds of the people.
FEWEST_PEOPLE = 2 * FOLDS  # So that every fold has an impostor pair.
FEWEST_WITH_TWO_IMAGES = 8  # As many as a class needs for its rates to be judged.
MOST_IMAGES = 12_000  # All their pairs are scored, so the time grows with its square.
_MOST_OF_A_PERSON = 20  # More images of one person add little, since every person counts equally.
_MOST_CLASSES = 50  # Of a nuisance. A column with more is probably not one of classes.
_JOINED_FACES = 0.3  # Below this share, faces that were joined into likely people may be look-alikes.


@dataclasses.dataclass(frozen=True, eq=False)
class FittingSet:
    """The fitting people's faces, ordered by fold and then by person.

    Attributes:
        embeddings: With the lengths that the encoder gave them.
        plain: The remedy without any part, which gave the `faces`.
        room: The factor by which each of the `clusters` may exceed the target.
        sets_threshold: Marks the faces on which the thresholds are set.
        gallery_groups: The group of each entry in the gallery that a search's threshold is set for.
    """

    index: Index
    embeddings: np.ndarray
    plain: Remedy
    faces: RemediedFaces
    labels: Labels
    folds: np.ndarray
    clusters: Classes
    room: np.ndarray
    groups: HeldGroups
    sets_threshold: np.ndarray
    gallery_groups: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        people: Index,
        embeddings: np.ndarray,
        sets_threshold: np.ndarray,
        metric: Metric,
        are_intersectional: bool,
        settings: DebiasSettings,
    ) -> "FittingSet":
        labels = labels_of(people, settings.nuisance or ("age" if "nuisance" in settings.remedies else None))
        groups = Classes(labels.groups, people.names("group"))
        embeddings = np.asarray(embeddings, np.float32)
        origin = np.average(metric.prepare(embeddings), axis=0, weights=labels.weights).astype(np.float32)
        plain = Remedy(metric, origin, groups.names)
        faces = plain.faces(embeddings, plain.one_hot(groups.codes))

        labels = labels._replace(alike=alike_sets(faces.embedding, labels.people))
        clusters = clusters_of(faces.embedding, labels.people)
        held = held_groups(labels.people, groups, are_intersectional, settings)
        room = room_of(clusters, groups, labels.people, settings.fmr[0])
        folds = _deal_people(labels.people, clusters, np.random.default_rng(settings.seed))
        sample = cls(people, embeddings, plain, faces, labels, folds, clusters, room, held, sets_threshold)
        return sample.take(np.lexsort([labels.people, folds]))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray) -> "FittingSet":
        return dataclasses.replace(
            self,
            index=self.index.take(rows),
            embeddings=self.embeddings[rows],
            faces=self.faces.take(rows),
            labels=self.labels.take(rows),
            folds=self.folds[rows],
            clusters=self.clusters.take(rows),
            groups=self.groups._replace(named=self.groups.named.take(rows)),
            sets_threshold=self.sets_threshold[rows],
        )

    def with_embeddings(self, embeddings: np.ndarray) -> "FittingSet":
        """The same clusters and folds, with a nearly identical encoder's embeddings."""
        embeddings = np.asarray(embeddings, np.float32)
        faces = self.plain.faces(embeddings, self.faces.group)
        return dataclasses.replace(self, embeddings=embeddings, faces=faces)

    def calibration_set(self) -> "FittingSet":
        """The faces on which the thresholds are set. If those are not all, they are clustered again."""
        if self.sets_threshold.all():
            return self
        some = self.take(np.flatnonzero(self.sets_threshold))
        clusters = clusters_of(some.faces.embedding, some.labels.people)
        return dataclasses.replace(some, clusters=clusters, room=np.ones(len(clusters.names)))

    @property
    def thirds(self) -> np.ndarray:
        """Each face's third of the people, which is two folds."""
        return self.folds // 2

    @property
    def has_genuine_pairs(self) -> bool:
        """Whether enough people have two faces for a remedy to be chosen by its FNMR."""
        table = self.index.table
        if Index.LIKELY in table and np.mean(self.labels.weights < 1) < _JOINED_FACES:
            table = table[~table[Index.LIKELY]]
        return people_with_pairs(table) >= FEWEST_WITH_TWO_IMAGES

    def pairs(self, rows: np.ndarray, metric: Metric) -> AllPairs:
        return AllPairs(self.index.table, rows, metric=metric, by_people=True)

    def plain_pairs(self) -> AllPairs:
        """As the encoder scores them."""
        return self.pairs(self.plain.metric.prepare(self.embeddings), self.plain.metric)

    def held(self, clusters: Classes) -> list[HeldClasses]:
        """What a threshold holds: its `clusters`, which may leave some people out, and then the groups."""
        return [HeldClasses.of_clusters(clusters, self.room), self.groups.named]


def _deal_people(people: np.ndarray, clusters: Classes, rng: np.random.Generator) -> np.ndarray:
    """Each face's fold. Sorting before dealing makes the folds alike in clusters and in genuine pairs."""
    has_pairs = np.bincount(people) > 1
    of_people = np.zeros(len(has_pairs), int)
    of_people[people] = clusters.codes
    order = np.lexsort([rng.random(len(has_pairs)), of_people, has_pairs])
    place_in_order = order.argsort()
    return (place_in_order % FOLDS)[people]


def people_with_pairs(table: pd.DataFrame) -> int:
    """How many people have a genuine pair that counts."""
    if Index.SIDE in table:
        table = table.drop_duplicates(["identity", Index.SIDE])
    return int(np.sum(table["identity"].value_counts() > 1))


def ranks_within(people: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each face's place among its person's faces, in a random order."""
    return places_within(people, np.argsort(rng.random(len(people))))


def rows_to_fit(people: np.ndarray, most: int) -> np.ndarray:
    """At most so many sorted rows: two faces of each person, then people with one face, then more faces."""
    rng = np.random.default_rng(0)
    ranks = ranks_within(people, rng)
    is_single = np.bincount(people)[people] == 1
    turns = np.where(is_single, 1.5, np.maximum(ranks, 1))
    return np.sort(np.lexsort([rng.random(people.max() + 1)[people], turns])[:most])


def at_most(people: Index, most_of_one: int = _MOST_OF_A_PERSON) -> Index:
    """At most `MOST_IMAGES`, whatever the rows' order. Nobody is dropped until all are down to two images."""
    table = people.table.sort_values(["identity", "path"], kind="stable").sample(frac=1, random_state=0)
    ranks = table.groupby("identity").cumcount()
    if Index.SIDE in table:  # The two kinds take turns.
        ranks = 2 * table.groupby(["identity", Index.SIDE]).cumcount() + table[Index.SIDE]
    while most_of_one > 2 and np.sum(ranks < most_of_one) > MOST_IMAGES:
        most_of_one -= 1
    table = table[ranks < most_of_one]
    totals = table["identity"].value_counts()[by_hash(table["identity"].unique())].cumsum()
    table = table[table["identity"].isin(totals.index[totals <= MOST_IMAGES])]
    return people.take(table.index.to_numpy())


def labels_of(sample: Index, nuisance: str | None) -> Labels:
    """Without a `nuisance` that varies within enough people, the labels have no terms for one."""
    people = pd.factorize(sample.table["identity"])[0]
    names = sample.names("group")
    terms = _nuisance_terms(sample, (nuisance or "age").strip().lower())
    changing = (pd.DataFrame(terms).groupby(people).nunique() > 1).any(axis=1).sum()
    if changing < FEWEST_WITH_TWO_IMAGES:
        if nuisance:
            raise InputError(
                f"--nuisance={nuisance} varies between the images of {changing} people outside the test "
                f"split, and removing it needs {FEWEST_WITH_TWO_IMAGES}."
            )
        terms = terms[:, :0]
    return Labels(people, sample.codes("group", names), len(names), terms, np.zeros(len(people), int))


def _nuisance_terms(sample: Index, column: str) -> np.ndarray:
    """A cubic in a number, or in the logarithm of age. Other labels give a term for each class."""
    table = sample.table
    usable = [name for name in table if name not in Index.NO_ATTRIBUTES]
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
