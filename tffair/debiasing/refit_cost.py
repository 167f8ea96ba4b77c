"""What fitting a run again costs genuine users, where no FNMR is known to show it."""

import pandas as pd

from tffair.audit.statistics.classes import WHOLE
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.report_schema import Rejected
from tffair.debiasing.promises import Promises
from tffair.inference.face_model import FaceModel


def rejected_by(earlier: FaceModel, promises: Promises) -> dict[str, Rejected]:
    """Of the pairs of one account's attempts, in all and in each group. Every account counts equally."""
    pairs = promises.pairs
    genuine = pairs.of_one_identity
    rows = earlier.of_vectors(promises.setters.embeddings, promises.setters.index.column("group").tolist())
    earlier_scores = earlier.metric.of_pairs(rows, genuine.first, genuine.second)
    table = pd.DataFrame(
        {
            "person": pairs.people[genuine.first],
            "before": earlier_scores < earlier.thresholds[0]["threshold"],
            "after": ~genuine.accepted(promises.thresholds[0]["threshold"]),
        }
    )
    codes = pairs.groups.of_pairs(genuine.first, genuine.second)
    classes = {WHOLE: table} | {name: table[codes == code] for code, name in enumerate(pairs.groups.names)}
    of_people = {name: own.groupby("person").mean() for name, own in classes.items()}
    return {
        name: Rejected(before=float(own["before"].mean()), after=float(own["after"].mean()))
        for name, own in of_people.items()
        if len(own) >= FEWEST_PEOPLE
    }
