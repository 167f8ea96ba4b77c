"""The searches that set a store's last threshold, so that a change repeats only those that it bears on.

They give what searching afresh would. Entries are known here by their numbers alone.
"""

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_by_one_face
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.galleries import Gallery, StoredGallery
from tffair.matching.metrics import Metric
from tffair.matching.nearest import Nearest, nearest

_MOST_NEWCOMERS = 2000  # A choice. For many more, the index is quicker than scoring them all exactly.


class EarlierSearches:
    """A new one knows nothing. It serves one gallery while its lineage lasts, and one set of impostors."""

    def __init__(self) -> None:
        # The numbers of the gallery's rows and of those that searched it, and what each found.
        self._own: tuple[np.ndarray, np.ndarray, Nearest] | None = None
        # The numbers of all entries, and each impostor's best score with its entry's number.
        self._impostors: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._own_clusters: tuple[np.ndarray, Classes] | None = None
        self._impostors_clusters: Classes | None = None

    def neighbours(
        self, gallery: FaceSet, people: np.ndarray, rows: np.ndarray, probes: np.ndarray, count: int
    ) -> Nearest:
        """The nearest entries of other `people` to these `rows`, which are prepared as `probes`."""
        found = Nearest(np.empty((len(rows), count), probes.dtype), np.empty((len(rows), count), int))

        def search(searches: np.ndarray, among: np.ndarray | slice) -> Nearest:
            both = people[rows[searches]], people[among]
            return nearest(gallery.metric, probes[searches], gallery.vectors[among], count, both)

        is_known = np.zeros(len(rows), bool)
        if gallery.numbers is not None and self._own is not None and self._own[2].rows.shape[1] == count:
            is_known, newcomers = self._recall(gallery.numbers, rows, found)
            if len(newcomers) and is_known.any():
                known = np.flatnonzero(is_known)
                _merge(found, known, search(known, newcomers), newcomers)
        if not is_known.all():
            unknown = np.flatnonzero(~is_known)
            found.scores[unknown], found.rows[unknown] = search(unknown, slice(None))
        if gallery.numbers is not None:
            self._own = gallery.numbers, gallery.numbers[rows], found
        return found

    def _recall(self, numbers: np.ndarray, rows: np.ndarray, found: Nearest) -> tuple[np.ndarray, np.ndarray]:
        """Fills `found`. Returns which searches that is right for, but for the newcomers, and their rows."""
        assert self._own is not None
        entries, searchers, earlier = self._own
        rows_now = pd.Index(numbers).get_indexer(entries)
        searches = pd.Index(searchers).get_indexer(numbers[rows])
        rows_then = earlier.rows[searches]
        found.scores[:] = earlier.scores[searches]
        found.rows[:] = np.append(rows_now, -1)[rows_then]
        has_lost_one = np.any((found.rows < 0) & (rows_then >= 0), axis=1)
        return (searches >= 0) & ~has_lost_one, np.flatnonzero(~np.isin(numbers, entries))

    def own_clusters(
        self, metric: Metric, probes: np.ndarray, people: np.ndarray, numbers: np.ndarray | None
    ) -> Classes:
        """Of the entries that search, which have these `numbers` in a store."""
        earlier = self._own_clusters
        if numbers is not None and earlier is not None and np.array_equal(earlier[0], numbers):
            return earlier[1]
        clusters = clusters_by_one_face(metric, probes, pd.factorize(people)[0])
        self._own_clusters = None if numbers is None else (numbers, clusters)
        return clusters

    def impostors_clusters(self, impostors: FaceSet) -> Classes:
        if self._impostors_clusters is None:
            people = impostors.people()
            self._impostors_clusters = clusters_by_one_face(impostors.metric, impostors.vectors, people)
        return self._impostors_clusters

    def best_scores(self, gallery: Gallery, impostors: FaceSet) -> np.ndarray:
        """Newcomers are scored exactly, so a score can be higher than the index would give."""
        if not isinstance(gallery, StoredGallery):
            return gallery.nearest(impostors, 1).scores[:, 0]
        entries = gallery.numbers
        newcomers = entries if self._impostors is None else entries[~np.isin(entries, self._impostors[0])]
        if self._impostors is None or len(newcomers) > _MOST_NEWCOMERS:
            found = gallery.nearest(impostors, 1)
            scores, best = found.scores[:, 0], found.numbers[:, 0]
        else:
            _, earlier_scores, earlier_best = self._impostors
            scores, best, _ = gallery.exact_best(impostors, newcomers)
            best = np.where(scores > earlier_scores, best, earlier_best)
            scores = np.maximum(scores, earlier_scores)
            if len(lost := np.flatnonzero(~np.isin(best, entries))):
                found = gallery.nearest(impostors.part(lost), 1)
                scores[lost], best[lost] = found.scores[:, 0], found.numbers[:, 0]
        self._impostors = entries, scores, best
        return scores


def _merge(found: Nearest, searches: np.ndarray, further: Nearest, newcomers: np.ndarray) -> None:
    """Takes in what those `searches` found among the rows of the `newcomers`."""
    is_closer = further.scores[:, 0] > found.scores[searches, -1]
    changed = searches[is_closer]
    closer = Nearest(further.scores[is_closer], np.append(newcomers, -1)[further.rows[is_closer]])
    before = Nearest(found.scores[changed], found.rows[changed])
    found.scores[changed], found.rows[changed] = before.joined(closer, 0)
