"""Tells before any training why a report would lack a figure that the spec asks for."""

import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np

from tffair.audit.measures.verification import mistakes
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.settings import AuditSettings
from tffair.data.protocol import Protocol

_OF_GROUPS = re.compile(r"pairs\.(average|std|ser)|.*\bgroups\..*")
_OF_AGES = re.compile(r".*(youngest_against_oldest|cross_age|age_gaps).*")


@dataclasses.dataclass(frozen=True)
class PlannedAudit:
    """`tellable` are the groups that the model may be told. None if that is not known."""

    protocol: Protocol
    settings: AuditSettings
    has_distractors: bool = False
    tellable: Collection[str] | None = None

    def obstacle(self, key: str) -> str | None:
        """For a key of `report.json`. None if the data and the flags show none."""
        section, _, rest = key.partition(".")
        pairs = self.protocol.pairs
        people = self.protocol.people
        scored = people if section == "identification" else self.protocol.rated
        if scored is None:
            return "it needs --data with people to score, and a pair list alone has none"
        groups = scored.names("group")
        if section == "known_groups":
            if self.tellable is not None and not set(groups) & set(self.tellable):
                told = _listed(self.tellable)
                return f"the model can be told {told}, and {scored.source} has {_listed(groups)}"
            return self.obstacle(rest)
        if section in ("pairs", "folds") and pairs is None:
            return "it needs --pairs"
        if section == "folds" and pairs is not None and isinstance(pairs.folds, int):
            return f"{pairs.path} does not name its folds"
        if _OF_GROUPS.fullmatch(key):
            groups = self._groups_with_accuracy() if section == "pairs" else groups
            named = re.match(r"(?:pairs|\w+\.\d+)\.groups\.(.+)", key)
            is_absent = named is not None and not any(named[1].startswith(f"{name}.") for name in groups)
            if is_absent or len(groups) < (1 if named else 2):
                return f"{scored.source} has enough to score for {_listed(groups)}"
        if _OF_AGES.fullmatch(key) and scored.table["age"].isna().all():
            return f"{scored.source} has no ages"
        if "among_distractors" in key and not self.has_distractors:
            return "it needs --distractors"
        if numbered := re.match(r"(operating_points|folds)\.(\d+)\.", key):
            count = len(self.settings.targets) + len(self.settings.threshold)
            if int(numbered[2]) >= count:
                return f"the thresholds are numbered from 0, and there are {count}"
        return None

    def obstacle_to_table(self, wanted: Sequence[str]) -> str | None:
        """For a paper's table of these groups."""
        if self.protocol.pairs is None:
            return "it needs --pairs"
        if set(groups := self._groups_with_accuracy()) != set(wanted):
            source = self.protocol.rated.source
            return f"it has {_listed(wanted)}, but {source} has enough pairs for {_listed(groups)}"
        return None

    def _groups_with_accuracy(self) -> list[str]:
        """Which have enough pairs for their folds does not depend on the scores."""
        pairs = self.protocol.pairs
        assert pairs is not None
        scores = ScoredPairs(pairs.first, pairs.second, np.zeros(len(pairs.same), np.float32))
        listed = ListedPairs(pairs.images.table, scores, pairs.same, "the pair list", folds=pairs.folds)
        return [name for name in mistakes(listed).judged if name is not None]


def _listed(groups: Collection[str]) -> str:
    return f"the groups {', '.join(groups)}" if groups else "no group"
