"""The report's list of suspected wrong labels, and its headline without them."""

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.scoring.suspects import couples_of, lookalikes
from tffair.data.index import Index
from tffair.data.report_schema import Suspect, Suspects
from tffair.debiasing.class_rates import ClassRates, WithinClassPairs

_MOST_LISTED = 25
_MOST_IMAGES = 5


def suspects_of(
    test: tuple[WithinClassPairs, WithinClassPairs] | None, fitting: AllPairs, threshold: float
) -> Suspects:
    """`test` has the original's comparisons and then the remedy's, whose served `threshold` this is."""
    section = Suspects(test=[], fitting=_listed(fitting, threshold)[0])
    if test is None:
        return section
    section["test"], couples = _listed(test[1].pairs, threshold)
    if len(couples):
        was, now = (each.without(couples) for each in test)
        section["worst_before"] = float(ClassRates.of(was).worst[0])
        section["worst_after"] = float(ClassRates.of(now).worst[0])
        section["served"] = now.at(threshold)
    return section


def _listed(pairs: AllPairs, threshold: float) -> tuple[list[Suspect], np.ndarray]:
    """Each pair of identities once, from the side whose images match most. Also all those pairs' numbers."""
    high = ScoredPairs.joined(list(pairs.false_matches(threshold)))
    if Index.LIKELY in pairs.images:  # Those have no label that could be wrong.
        is_known = ~pairs.images[Index.LIKELY].to_numpy(bool)
        high = high.take(is_known[high.first] & is_known[high.second])
    if not len(pairs.genuine.scores):
        return [], np.empty(0, int)
    found = lookalikes(pairs.people, pairs.groups.codes, pairs.genuine, high, threshold)
    identities, paths = (pairs.images[column].to_numpy() for column in ("identity", "path"))
    names = pd.Series(identities).groupby(pairs.people).first()
    errors = pd.Series(couples_of(pairs.people[high.first], pairs.people[high.second])).value_counts()
    listed = []
    for couple, rows in found.groupby("couple"):
        person = rows.groupby("person")["matches"].sum().idxmax()
        images = rows["image"][rows["person"] == person].to_numpy()
        suspect = Suspect(
            identity=str(identities[images[0]]),
            looks_like=str(names[person]),
            image_count=len(images),
            images=[str(path) for path in paths[images[:_MOST_IMAGES]] if path],
            false_matches=int(errors[couple]),
        )
        listed.append(suspect)
    return sorted(listed, key=lambda each: -each["false_matches"])[:_MOST_LISTED], found["couple"].unique()
