"""The searches of an open-set audit, and the count of their errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import Design, ErrorCount, count
from tffair.data.galleries import GallerySplit
from tffair.data.report_schema import FNIR, FPIR, ErrorKind
from tffair.matching.nearest import Nearest, nearest

RIVALS = 16  # A choice. So many candidates are kept, to estimate the FPIR of smaller galleries.


def rivals_in(
    people: AllPairs,
    entries: np.ndarray,
    distractors: np.ndarray | None,
    probes: np.ndarray,
    whose: np.ndarray | None,
    count: int,
) -> Nearest:
    """The best entries of other people than `whose` the `probes` are. Distractors follow the entries."""
    own = None if whose is None else (whose, people.people[entries])
    found = nearest(people.metric, probes, people.embeddings[entries], count, own)
    if distractors is None:
        return found
    return found.joined(nearest(people.metric, probes, distractors, count), len(entries))


class Searches(NamedTuple):
    """Search n is for the image `probes[n]` of the `people`.

    Attributes:
        mates: Its best score against its own person's entries, or -inf if it has none.
        rivals: Its best scores [searches, K] against other people's.
        mistaken_for: A number for the person behind the first of those.
    """

    people: AllPairs
    probes: np.ndarray
    mates: np.ndarray
    rivals: np.ndarray
    mistaken_for: np.ndarray
    rank: int

    @classmethod
    def of(
        cls, people: AllPairs, galleries: Sequence[GallerySplit], distractors: np.ndarray | None, rank: int
    ) -> "Searches":
        parts = []
        codes = people.people
        vectors = people.embeddings
        for entries, probes in galleries:
            found = rivals_in(people, entries, distractors, vectors[probes], codes[probes], max(RIVALS, rank))
            first = found.rows[:, 0]
            is_enrolled = first < len(entries)  # Otherwise it is a distractor, and a person by itself.
            owners = np.where(is_enrolled, codes[entries].take(first, mode="clip"), len(codes) + first)
            own = pd.DataFrame({"search": np.arange(len(probes)), "person": codes[probes]}).merge(
                pd.DataFrame({"entry": entries, "person": codes[entries]})
            )
            mates = np.full(len(probes), -np.inf)
            search = own["search"].to_numpy()
            if len(own):
                scores = people.metric.of_pairs(vectors, probes[search], own["entry"].to_numpy())
                np.maximum.at(mates, search, scores)
            parts.append((probes, mates, found.scores.astype(float), owners))
        probes, mates, rivals, owners = map(np.concatenate, zip(*parts, strict=True))
        return cls(people, probes, mates, rivals, owners, rank)

    def of_kind(self, kind: ErrorKind) -> np.ndarray:
        """Marks the searches that can make this error."""
        return (self.mates > -np.inf) == (kind is FNIR)

    def returned(self, rank: int) -> np.ndarray:
        """Each mate's score, or -inf if it is outside that rank. A tie counts against it."""
        ahead = self.mates > self.rivals[:, rank - 1] + self.people.metric.tie(self.people.embeddings)
        return np.where(ahead, self.mates, -np.inf)

    def wrong(self, kind: ErrorKind, threshold: float) -> np.ndarray:
        errs = self.rivals[:, 0] >= threshold if kind is FPIR else self.returned(self.rank) < threshold
        return errs & self.of_kind(kind)

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Those of the marked searches, which add up to 1."""
        return weights_of(self.people.people[self.probes[rows]], self.people.by_people)

    def count_errors(
        self, classes: Classes, threshold: float, less: "tuple[Searches, float] | None" = None
    ) -> dict[str, dict[ErrorKind, ErrorCount]]:
        """The errors in each class of probes, `less` those of another system at its threshold."""
        counts = {kind: self._count(kind, classes, threshold, less) for kind in (FPIR, FNIR)}
        return {name: {kind: own[name] for kind, own in counts.items()} for name in classes.names}

    def _count(
        self, kind: ErrorKind, classes: Classes, threshold: float, less: "tuple[Searches, float] | None"
    ) -> dict[str, ErrorCount]:
        rows = self.of_kind(kind)
        signed = [(self, self.wrong(kind, threshold).astype(float))]
        if less is not None:
            signed.append((less[0], -1.0 * less[0].wrong(kind, less[1])))
        probes = self.probes[rows]
        design = Design(self.people.people, classes, (probes, probes), self.people.by_people)
        counts = count(design, probes, probes, np.sum([wrong[rows] for _, wrong in signed], axis=0))
        if kind is FNIR:
            return counts
        table = pd.DataFrame({"class": classes.codes[probes], "person": self.people.people[probes]})
        searches_of_person = table.groupby(["class", "person"])["person"].transform("size")
        table["weight"] = 1 / searches_of_person if design.by_people else 1.0
        hits = pd.concat(
            table.assign(entry=own.mistaken_for[rows], weight=table["weight"] * wrong[rows])
            for own, wrong in signed
        )
        shared = _through_the_gallery(hits[hits["weight"] != 0], self.mistaken_for[rows])
        return {
            name: each._replace(variance=each.variance + shared.get(code, 0.0))
            for code, (name, each) in enumerate(counts.items())
        }


def weights_of(people: np.ndarray, by_people: bool) -> np.ndarray:
    weights = 1 / np.bincount(people)[people] if by_people else np.ones(len(people))
    return weights / weights.sum()


def _through_the_gallery(hits: pd.DataFrame, firsts: np.ndarray) -> dict[int, float]:
    """For each class, the variance that comes from impostors being mistaken for the same enrolled people.

    With e_kg the errors of impostor k on the enrolled person g, and E_g their sum over k, it is
    sum_g E_g^2 - (sum_g E_g)^2 / G - sum_kg e_kg^2. The last term is in the impostors' own variance already.
    """
    by_pair = hits.groupby(["class", "entry", "person"])["weight"].sum()
    by_entry = by_pair.groupby(["class", "entry"]).sum()
    enrolled = max(len(np.unique(firsts)), 1)
    squares = (by_entry**2).groupby("class").sum() - (by_pair**2).groupby("class").sum()
    return (squares - by_entry.groupby("class").sum() ** 2 / enrolled).clip(lower=0).to_dict()
