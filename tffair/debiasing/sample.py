"""The images that a remedy is fitted on, and their labels."""

import dataclasses

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_of
from tffair.audit.thresholds.safe_thresholds import HeldClasses, room_of
from tffair.data.index import Index
from tffair.data.readers.cells import is_blank_number, to_numbers
from tffair.data.splits import by_hash
from tffair.debiasing.enrolments import ranks_within
from tffair.debiasing.holding import Holding, holding_of
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.matching.metrics import Metric
from tffair.matching.remedies.base import Labels, RemediedFaces
from tffair.matching.remedies.centroids import alike_sets
from tffair.matching.remedies.remedy import Remedy

FEWEST_PEOPLE = 12
FEWEST_WITH_TWO_IMAGES = 8
MOST_IMAGES = 12_000
MOST_GROUPS = 50
SHARES = 6
FITTED_OF_ONE = 20
_FEWEST_OF_ONE = 2
_MOST_CLASSES = 50
_JOINED_FACES = 0.3  # Below this share, faces that were joined into likely people may be look-alikes.


@dataclasses.dataclass(frozen=True, eq=False)
class FittingSet:
    """The fitting people's faces. A person's are together, and so are a share's.

    Attributes:
        embeddings: With the lengths that the encoder gave them.
        plain: The remedy without any part, which gave the `faces`.
        told: One-hot rows of their groups.
        room: The factor by which each of the `clusters` may exceed the target.
        shares: Each face's, from 0 to `SHARES`. Cross-fitting leaves out two at a time.
        sets_threshold: Marks the faces on which the thresholds are set.
    """

    index: Index
    embeddings: np.ndarray
    plain: Remedy
    faces: RemediedFaces
    told: np.ndarray
    labels: Labels
    shares: np.ndarray
    clusters: Classes
    room: np.ndarray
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
    ) -> "FittingSet":
        labels = labels_of(people, settings.nuisance or ("age" if "nuisance" in settings.remedies else None))
        groups = Classes(labels.groups, people.names("group"))
        embeddings = np.asarray(embeddings, np.float32)
        origin = np.average(metric.prepare(embeddings), axis=0, weights=labels.weights).astype(np.float32)
        plain = Remedy(metric, origin, groups.names)
        told = plain.one_hot(groups.codes)
        faces = plain.faces(embeddings, told)

        labels = labels._replace(alike=alike_sets(faces.embedding, labels.people))
        clusters = clusters_of(faces.embedding, labels.people)
        holding = holding_of(labels, groups, is_crossed, settings.fmr[0], settings.confidence)
        room = room_of(clusters, groups, labels.people, settings.fmr[0])
        shares = _deal_people(labels.people, clusters, np.random.default_rng(settings.seed))
        sample = cls(
            people, embeddings, plain, faces, told, labels, shares, clusters, room, holding, sets_threshold
        )
        return sample.take(np.lexsort([labels.people, shares]))

    def take(self, rows: np.ndarray) -> "FittingSet":
        return FittingSet(
            self.index.take(rows),
            self.embeddings[rows],
            self.plain,
            self.faces.take(rows),
            self.told[rows],
            self.labels.take(rows),
            self.shares[rows],
            self.clusters.take(rows),
            self.room,
            self.holding.take(rows),
            self.sets_threshold[rows],
        )

    def with_embeddings(self, embeddings: np.ndarray) -> "FittingSet":
        """Its faces as a nearly identical encoder gives them."""
        embeddings = np.asarray(embeddings, np.float32)
        return dataclasses.replace(self, embeddings=embeddings, faces=self.plain.faces(embeddings, self.told))

    def setters(self) -> "FittingSet":
        """Those who set the thresholds. If they are not everyone, they have clusters of their own."""
        if self.sets_threshold.all():
            return self
        some = self.take(np.flatnonzero(self.sets_threshold))
        clusters = clusters_of(some.faces.embedding, some.labels.people)
        return dataclasses.replace(some, clusters=clusters, room=np.ones(len(clusters.names)))

    @property
    def has_genuine_pairs(self) -> bool:
        """Whether enough people have two faces, for an FNMR to choose a remedy by."""
        table = self.index.table
        if Index.LIKELY in table and np.mean(self.labels.weights < 1) < _JOINED_FACES:
            table = table[~table[Index.LIKELY]]
        return people_with_pairs(table) >= FEWEST_WITH_TWO_IMAGES

    def pairs(self, rows: np.ndarray, metric: Metric) -> AllPairs:
        return AllPairs(self.index.table, rows, metric=metric, by_people=True)

    def plain_pairs(self) -> AllPairs:
        """As the encoder scores them."""
        return self.pairs(self.plain.metric.prepare(self.embeddings), self.plain.metric)

    def held(self, pairs: AllPairs) -> list[HeldClasses]:
        """What a threshold on these `pairs` of its faces holds: the clusters, and then the groups."""
        return [
            HeldClasses.of_clusters(without_suspects(pairs, self.clusters), self.room),
            self.holding.named,
        ]


def _deal_people(people: np.ndarray, clusters: Classes, rng: np.random.Generator) -> np.ndarray:
    """Each face's share. Sorting before dealing makes the shares alike in clusters and in genuine pairs."""
    has_pairs = np.bincount(people) > 1
    of_people = np.zeros(len(has_pairs), int)
    of_people[people] = clusters.codes
    order = np.lexsort([rng.random(len(has_pairs)), of_people, has_pairs])
    place_in_order = order.argsort()
    return (place_in_order % SHARES)[people]


def people_with_pairs(table: pd.DataFrame) -> int:
    """How many have a genuine pair that counts."""
    if Index.SIDE in table:
        table = table.drop_duplicates(["identity", Index.SIDE])
    return int(np.sum(table["identity"].value_counts() > 1))


def rows_to_fit(people: np.ndarray, most: int) -> np.ndarray:
    """At most so many rising rows: a few faces of each person, and then those of people who have only one."""
    rng = np.random.default_rng(0)
    ranks = ranks_within(people, rng)
    is_single = np.bincount(people)[people] == 1
    turns = np.where(is_single, 1.5, np.maximum(ranks, 1))
    return np.sort(np.lexsort([rng.random(people.max() + 1)[people], turns])[:most])


def at_most(people: Index, most_of_one: int) -> Index:
    """At most `MOST_IMAGES`, in an order that the rows' own does not affect. Images go before people do."""
    table = people.table.sort_values(["identity", "path"], kind="stable").sample(frac=1, random_state=0)
    ranks = table.groupby("identity").cumcount()
    if Index.SIDE in table:  # The two kinds take turns.
        ranks = 2 * table.groupby(["identity", Index.SIDE]).cumcount() + table[Index.SIDE]
    limits = (each for each in range(most_of_one, 0, -1) if np.sum(ranks < each) <= MOST_IMAGES)
    table = table[ranks < max(next(limits, 0), _FEWEST_OF_ONE)]
    totals = table["identity"].value_counts()[by_hash(table["identity"].unique())].cumsum()
    table = table[table["identity"].isin(totals.index[totals <= MOST_IMAGES])]
    return people.take(table.index.to_numpy())


def require_enough_people(fitting: Index, cause: str = "") -> None:
    count = fitting.counts()["people"]
    if count < FEWEST_PEOPLE:
        raise InputError(
            f"{cause}{fitting.source} has {count} people outside the test split, and fitting a remedy "
            f"needs at least {FEWEST_PEOPLE}. Add people, or test on fewer."
        )


def choose_images(people: Index) -> Index:
    """Those to fit on."""
    sample = at_most(people, FITTED_OF_ONE)
    require_enough_people(sample)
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
