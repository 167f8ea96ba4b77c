"""Each account as one template, to find people with several accounts, and clusters of similar accounts."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from tffair.audit.statistics.clusters import clusters_of
from tffair.data.splits import by_hash
from tffair.deploy.monitor.log import Log
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.threshold import SelfSearch
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import unit_rows

# These are choices. docs/results.md has the duplicates that they find.
MOST_ACCOUNTS = 20_000  # Each is scored against all the others.
_PHOTOGRAPHS = 16  # More hardly move a mean.
_WRONGLY_LISTED = 0.01  # The FPIR at which accounts are listed as duplicates.
_MOST_OF_A_PERSON = 3  # More accounts that look like one person suggest a faulty camera.
_IN_A_CLUSTER = 60  # Accounts, so that a period has pairs in each cluster.
_CLUSTERS = (2, 8)  # The fewest and the most. Each is a further test, and makes the others less sensitive.


class Accounts(NamedTuple):
    """`vectors` has the mean of each account's embeddings, and `groups` one of its labels."""

    names: pd.Index
    vectors: np.ndarray
    groups: list[str]
    model: FaceModel

    @classmethod
    def of(cls, log: Log, model: FaceModel) -> "Accounts":
        """Those with a usable face, or a sample of them that changes little as the log grows."""
        owners = log.table["identity"][log.usable]
        owners = owners[owners != ""]
        names = pd.Index(by_hash(owners.unique())[:MOST_ACCOUNTS], dtype=object)
        chosen = owners[owners.isin(names)].sample(frac=1, random_state=0)
        chosen = chosen[chosen.groupby(chosen).cumcount() < _PHOTOGRAPHS]
        owner = names.get_indexer(chosen)
        embeddings = np.asarray(log.encoded(chosen.index.to_numpy()), np.float32)
        means = pd.DataFrame(embeddings).groupby(owner).mean().to_numpy(np.float32)
        if not model.before_remedy.metric.keeps_lengths:  # A remedy may read a photograph's quality in them.
            lengths = np.bincount(owner, np.linalg.norm(embeddings, axis=1)) / np.bincount(owner)
            means = unit_rows(means) * lengths[:, None].astype(np.float32)
        groups = log.table["group"][chosen.index].groupby(owner).first()
        return cls(names, means, groups.tolist(), model)

    def duplicates(self) -> pd.DataFrame:
        """Pairs of accounts that score far higher than the other accounts' nearest neighbours do.

        A broken camera makes many accounts alike. So only those in small clusters are `set_aside`.
        """
        size = len(self.names)
        rows = self.model.of_vectors(self.vectors, self.groups)
        search = SelfSearch(FaceSet(rows, self.model.metric, None, None, []), size, size)
        found = search.duplicates(search.safe_threshold(_WRONGLY_LISTED, confidence=0.5).threshold)
        first, second = (found[side].to_numpy(int) for side in ("entry_a", "entry_b"))
        clusters = _components(first, second, size)
        return pd.DataFrame(
            {
                "account_a": self.names[first],
                "account_b": self.names[second],
                "score": found["score"].to_numpy(float),
                "set_aside": np.bincount(clusters)[clusters[first]] <= _MOST_OF_A_PERSON,
            }
        )

    def people(self, duplicates: pd.DataFrame) -> np.ndarray:
        """A number for each account, which is the same for one person's."""
        joined = duplicates[duplicates["set_aside"]]
        first, second = (self.names.get_indexer(joined[side]) for side in ("account_a", "account_b"))
        return _components(first, second, len(self.names))

    def clusters(self) -> np.ndarray:
        """The name of each account's cluster."""
        vectors = self.model.before_remedy.metric.prepare(self.vectors)
        count = int(np.clip(len(vectors) // _IN_A_CLUSTER, *_CLUSTERS))
        classes = clusters_of(vectors, np.arange(len(vectors)), count)
        return np.array(classes.names, object)[classes.codes]


def _components(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    links = sparse.coo_matrix((np.ones(len(first)), (first, second)), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1]
