"""The report's list of suspected wrong labels, and its headline without them."""

import numpy as np
import pandas as pd

from tffair.audit.sections import Suspect, Suspects
from tffair.audit.suspects import couples_of, lookalikes
from tffair.data.index import Index
from tffair.debiasing.class_rates import at_equal_security, at_threshold
from tffair.debiasing.comparisons import Comparisons
from tffair.debiasing.equal_security import by_class

_MOST_LISTED = 25
_MOST_IMAGES = 5


def suspects_of(
    test: tuple[Index, Comparisons, Comparisons],
    fitting: tuple[Index, Comparisons],
    fmr: float,
    threshold: float,
) -> Suspects:
    """`test` has the original's comparisons and then the remedy's, whose served `threshold` this is."""
    index, before, after = test
    found = _lookalikes(after, threshold)
    section = Suspects(
        test=_listed(index, after, found, threshold),
        fitting=_listed(*fitting, _lookalikes(fitting[1], threshold), threshold),
    )
    if len(found):
        was, now = (_without(each, found["couple"].to_numpy()) for each in (before, after))
        section["worst_before"] = float(at_equal_security(was, fmr).worst[0])
        section["worst_after"] = float(at_equal_security(now, fmr).worst[0])
        section["served"] = by_class(at_threshold(now, fmr, threshold), now.plan)
    return section


def _lookalikes(comparisons: Comparisons, threshold: float) -> pd.DataFrame:
    """Faces that the plan does not compare count for nobody."""
    plan = comparisons.plan
    people = np.where(plan.weights > 0, plan.people, plan.people.max() + 1)
    high = comparisons.impostors.take(comparisons.impostors.accepted(threshold))
    return lookalikes(people, plan.classes.codes, comparisons.genuine, high, threshold)


def _couples(comparisons: Comparisons) -> np.ndarray:
    people = comparisons.plan.people
    return couples_of(people[comparisons.impostors.first], people[comparisons.impostors.second])


def _without(comparisons: Comparisons, couples: np.ndarray) -> Comparisons:
    return comparisons._replace(
        impostors=comparisons.impostors.take(~np.isin(_couples(comparisons), couples))
    )


def _listed(index: Index, comparisons: Comparisons, found: pd.DataFrame, threshold: float) -> list[Suspect]:
    """Each couple once, from the side whose images match most."""
    names = pd.Series(index.column("identity")).groupby(comparisons.plan.people[: len(index)]).first()
    errors = pd.Series(_couples(comparisons)[comparisons.impostors.accepted(threshold)]).value_counts()
    listed = []
    for couple, rows in found.groupby("couple"):
        person = rows.groupby("person")["matches"].sum().idxmax()
        images = rows["image"][rows["person"] == person].to_numpy()
        suspect = Suspect(
            identity=str(index.column("identity")[images[0]]),
            looks_like=str(names[person]),
            image_count=len(images),
            images=[str(path) for path in index.column("path")[images[:_MOST_IMAGES]] if path],
            false_matches=int(errors[couple]),
        )
        listed.append(suspect)
    return sorted(listed, key=lambda each: -each["false_matches"])[:_MOST_LISTED]
