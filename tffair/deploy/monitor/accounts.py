"""Each account as one face, to find people with several accounts, and clusters of alike accounts."""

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

MOST_ACCOUNTS = 20_000
_PHOTOGRAPHS = 16
_WRONGLY_LISTED = 0.01  # At most about this share of accounts.
_MOST_OF_A_PERSON = 3
_IN_A_CLUSTER = 60
_CLUSTERS = (2, 8)


class Accounts(NamedTuple):
    """`vectors` has the mean of each one's embeddings, and `groups` one of its labels."""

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
        """Couples of accounts that are far more alike than the others' nearest ones suggest.

        A broken camera makes many accounts alike. So only those in small clusters are `set_aside`.
        """
        size = len(self.names)
        rows = self.model.of_vectors(self.vectors, self.groups)
        search = SelfSearch(FaceSet(rows, self.model.metric, None, None, []), size, size)
        found = search.duplicates(search.safe_threshold(_WRONGLY_LISTED, 0.5).threshold)
        first, second = (found[side].to_numpy(int) for side in ("entry_a", "entry_b"))
        clusters = _clusters(first, second, size)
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
        return _clusters(first, second, len(self.names))

    def clusters(self) -> np.ndarray:
        """The name of each one's. They are large enough for a period to have pairs of each."""
        vectors = self.model.before_remedy.metric.prepare(self.vectors)
        classes = clusters_of(
            vectors, np.arange(len(vectors)), int(np.clip(len(vectors) // _IN_A_CLUSTER, *_CLUSTERS))
        )
        return np.array(classes.names, object)[classes.codes]


def _clusters(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    links = sparse.coo_matrix((np.ones(len(first)), (first, second)), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1]
