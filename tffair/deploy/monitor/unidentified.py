"""Estimates the identity of each attempt that has no account, or whose account is not one person.

Attempts that are at all alike are first taken for one person's, so that an impostor who comes back makes no
false matches. Then each cluster that cannot be one person is split.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from tffair.audit.scoring.all_pairs import some_of_each
from tffair.debiasing.likely_people import LIKELY_PERSON, average_linkage, is_likely_person
from tffair.deploy.monitor.accounts import Accounts
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.report_schema import Unidentified
from tffair.deploy.monitor.single_identity import MOST_ATTEMPTS, AttemptVectors, OnePerson, fit_limits
from tffair.deploy.monitor.times import FEWEST_PEOPLE
from tffair.inference.face_model import FaceModel
from tffair.matching.nearest import nearest

MOST_UNIDENTIFIED = 4000  # Their matrix of scores takes 128 MB.
_MOST_CHECKED = 3000  # Accounts. They make at most about 100,000 rows to score.
# Of the way from the threshold down to the usual impostor's score. At 0, five of BFW's people who kept coming
# back raised a false alarm in 21 of 24 trials.
_LENIENCY = 1 / 3
_LARGEST_SHARE = 1 / 3  # A choice. An account is a placeholder if nobody made more of its attempts.


class Clusters(NamedTuple):
    """Each attempt's likely person, and whether that is a piece of a cluster which was split."""

    people: np.ndarray
    are_pieces: np.ndarray


class Rules(NamedTuple):
    """Attempts are one person's if they are joined at the `lenient` score and fit the `first` limits.

    The pieces of a cluster that does not fit are held to the limits `for_pieces`.
    """

    lenient: float
    first: OnePerson
    for_pieces: OnePerson


@dataclasses.dataclass(frozen=True)
class _LogAttempts:
    """A log's attempts, by their rows."""

    log: Log
    model: FaceModel
    threshold: float
    retry_seconds: float

    def faces(self, rows: np.ndarray) -> AttemptVectors:
        vectors = self.model.before_remedy.metric.prepare(self.log.encoded(rows))
        return AttemptVectors(self.log.scored(rows), vectors)

    def of_accounts(self) -> dict[str, AttemptVectors]:
        """Some of each of the busiest accounts. Retries are left out, since they are nearly copies."""
        counts = self.log.usable & (self.log.table["identity"] != "").to_numpy()
        owners = self.log.table["identity"][counts].astype(object).sample(frac=1, random_state=0)
        sizes = owners.value_counts().iloc[:_MOST_CHECKED]
        owners = owners[owners.isin(sizes.index[sizes > 1])]
        retries = self.log.are_retries(self.retry_seconds)
        if retries is not None:  # A queue of impostors under one name looks like nothing but retries.
            is_retry = pd.Series(retries[owners.index], owners.index)
            has_a_pair_without = (~is_retry).groupby(owners).transform("sum") >= 2
            owners = owners[~(is_retry & has_a_pair_without)]
        owners = owners[owners.groupby(owners).cumcount() < MOST_ATTEMPTS]
        if owners.empty:
            return {}
        faces = self.faces(owners.index.to_numpy())
        return {name: faces.take(places) for name, places in owners.groupby(owners).indices.items()}

    def rules(self, accounts: list[AttemptVectors]) -> Rules:
        lenient = self._lenient_score()
        if len(accounts) < FEWEST_PEOPLE:
            by_score = OnePerson(self.model.metric, lenient)
            return Rules(lenient, by_score, by_score)
        first, for_pieces = fit_limits(accounts, self.model.metric, self.threshold)
        lenient = min(lenient, for_pieces.lowest_usual)  # A threshold may reject most genuine pairs.
        return Rules(lenient, first, for_pieces)

    def _lenient_score(self) -> float:
        owners = self.log.table["identity"][self.log.usable].sample(frac=1, random_state=0)
        different = owners[owners != ""].drop_duplicates()
        chosen = different if len(different) >= FEWEST_PEOPLE else owners
        prepared = self.log.scored(chosen.index[:MOST_UNIDENTIFIED].to_numpy())
        usual_impostor = float(np.median(self.model.metric.rowwise(prepared[:-1], prepared[1:])))
        return self.threshold - _LENIENCY * max(self.threshold - usual_impostor, 0)

    def sample(self, marked: np.ndarray) -> np.ndarray:
        """The usable ones, in the order of time. Of too many, it takes as many from each period."""
        rows = np.flatnonzero(marked & self.log.usable)
        rows = rows[some_of_each(self.log.periods.codes[rows], MOST_UNIDENTIFIED)]
        seconds = self.log.periods.seconds
        return rows if seconds is None else rows[np.argsort(seconds[rows], kind="stable")]

    def clusters(self, rows: np.ndarray, rules: Rules) -> Clusters:
        """Of a `sample`. An attempt that matches the one just before it is a retry, and goes with that."""
        faces = self.faces(rows)
        is_first = np.full(len(rows), True)
        seconds = self.log.periods.seconds
        if seconds is not None:
            matches = self.model.metric.rowwise(faces.rows[:-1], faces.rows[1:]) >= self.threshold
            is_first[1:] = ~(matches & (np.diff(seconds[rows]) <= self.retry_seconds))
        found = _clusters(faces.take(is_first), rules)
        visits = np.cumsum(is_first) - 1
        return Clusters(found.people[visits], found.are_pieces[visits])


def identify(
    log: Log, model: FaceModel, threshold: float, retry_seconds: float, finds_placeholders: bool
) -> tuple[pd.Series, Unidentified]:
    """Each attempt's account or likely person, which is empty if it has neither, and a summary."""
    attempts = _LogAttempts(log, model, threshold, retry_seconds)
    logged = log.table["identity"].astype(object)
    accounts = attempts.of_accounts()
    rules = attempts.rules(list(accounts.values()))

    def is_mostly_one_person(account: str) -> bool:
        people = attempts.clusters(attempts.sample((logged == account).to_numpy()), rules).people
        return bool(np.bincount(people).max() > _LARGEST_SHARE * len(people))

    doubtful = [name for name in accounts if finds_placeholders and not rules.first.fits(accounts[name])]
    placeholders = [name for name in doubtful if not is_mostly_one_person(name)]
    without_account = ((logged == "") | logged.isin(placeholders)).to_numpy()
    identities = logged.mask(without_account, "")
    rows = attempts.sample(without_account)
    if len(rows):
        clusters = attempts.clusters(rows, rules)
        enrolled = _enrolled(log.with_identities(identities), model, rows, clusters, threshold)
        people = clusters.people.tolist()
        identities.iloc[rows] = [enrolled.get(each, f"{LIKELY_PERSON}{each}") for each in people]
    sizes = identities.iloc[rows].value_counts()
    of_accounts = [size for identity, size in sizes.items() if not is_likely_person(identity)]
    return identities, Unidentified(
        attempts=int(without_account.sum()),
        placeholders=placeholders,
        compared=len(rows),
        of_accounts=sum(of_accounts),
        people=len(sizes) - len(of_accounts),
        most_of_one=int(max(sizes, default=0)),
    )


def _clusters(faces: AttemptVectors, rules: Rules) -> Clusters:
    """By average linkage. It goes down the tree until a branch is alike enough, and can be one person."""
    size = len(faces.rows)
    found = Clusters(np.zeros(size, int), np.full(size, False))
    if size == 1:
        return found
    tree, top = average_linkage(rules.first.metric.matrix(faces.rows, faces.rows))
    rng = np.random.default_rng(0)
    branches = [hierarchy.to_tree(tree)]
    while branches:
        branch = branches.pop()
        members = rng.permutation(branch.pre_order())
        is_piece = found.are_pieces[members[0]]
        limits = rules.for_pieces if is_piece else rules.first
        needed = max(rules.lenient, limits.lowest_usual) if is_piece else rules.lenient
        is_joined = branch.is_leaf() or top - branch.dist >= needed
        if is_joined and limits.fits(faces.take(members[:MOST_ATTEMPTS])):
            found.people[members] = branch.id
        else:
            found.are_pieces[members] |= is_joined
            branches += [branch.left, branch.right]
    return found


def _enrolled(
    log: Log, model: FaceModel, rows: np.ndarray, clusters: Clusters, threshold: float
) -> dict[int, str]:
    """The account of each likely person who matches one, and may be a genuine user who was not recognised.

    An account takes only one of the pieces, or it would join a faulty camera's impostors again.
    """
    if not log.table["identity"][log.usable].ne("").any():
        return {}
    accounts = Accounts.of(log, model)
    found = nearest(model.metric, log.scored(rows), model.of_vectors(accounts.vectors, accounts.groups), 1)
    matches = pd.DataFrame({"person": clusters.people, "is_piece": clusters.are_pieces})
    matches["account"] = accounts.names[found.rows[:, 0]]
    matches["score"] = found.scores[:, 0]
    best = matches[matches["score"] >= threshold].sort_values("score", ascending=False)
    best = best.drop_duplicates("person")
    best = best[~(best["is_piece"] & best.duplicated(["is_piece", "account"]))]
    return dict(zip(best["person"], best["account"], strict=True))
