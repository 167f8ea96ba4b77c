"""What every kind of system under audit has in common, and how several are compared."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from tffair.audit.gate import gate
from tffair.audit.report import ScoredSet, compare
from tffair.audit.sections import Report
from tffair.audit.settings import AuditSettings, GateSettings, WorstPairSettings
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.evaluation.systems import System, SystemSettings, with_flags
from tffair.matching.metrics import Metric
from tffair.settings import Settings, options_of


class Audited(NamedTuple):
    scored: ScoredSet
    report: Report


class Evaluator:
    """Audits systems of one kind on the same pairs.

    Attributes:
        KIND: The flag that gives such systems.
        SETTINGS: The settings that apply, beside the audit's and the gate's.
        EACH: Those of them that may differ between the systems.
        ALSO, BUT: Single flags that apply too, and flags of `SETTINGS` that do not.
    """

    KIND: ClassVar[str]
    SETTINGS: ClassVar[Sequence[type[Settings]]]
    EACH: ClassVar[Sequence[type[Settings]]] = ()
    ALSO: ClassVar[Sequence[str]] = ()
    BUT: ClassVar[Sequence[str]] = ()

    def __init__(
        self, systems: Sequence[System], data: Any, distractors: Any, flags: Mapping[str, Any]
    ) -> None:
        applicable = {
            *options_of([AuditSettings, GateSettings, WorstPairSettings, SystemSettings, *self.SETTINGS]),
            *self.ALSO,
        } - {*self.BUT}
        given = {**flags, "data": data, "distractors": distractors}
        if stray := sorted(
            flag for flag, value in given.items() if value is not None and flag not in applicable
        ):
            raise InputError(f"--{stray[0]} does not apply to --{self.KIND}. Leave it out.")
        own = {**options_of(self.EACH), "threshold": options_of([AuditSettings])["threshold"]}
        self.systems, self.data, self.distractors, self.flags = (
            with_flags(systems, flags, own),
            data,
            distractors,
            flags,
        )
        self.limits = GateSettings.from_flags(flags)
        if len({len(system.flags.get("threshold", ())) for system in self.systems}) > 1:
            raise InputError("With --model_flags, every system needs equally many thresholds.")

    def check_thresholds(self, metrics: Sequence[Metric]) -> None:
        if "threshold" in self.flags and len(set(metrics)) > 1:
            raise InputError(
                "One --threshold cannot serve two metrics. Use --fmr, or give each system its own, as in "
                "--model_flags='--threshold=0.6;--threshold=0.3'."
            )

    def audit_each(self) -> Iterator[Audited]:
        """In the order of `systems`. Every input is checked before the first is scored."""
        raise NotImplementedError

    def check_gate(self, rated: Index) -> None:
        if (
            self.limits.max_ratio is not None
            and len(rated.names("group")) < 2
            and not self.flags.get("attributes")
        ):
            raise InputError(f"--max_ratio compares groups, but {rated.source} has fewer than two to score.")

    def report(self) -> Audited:
        """The first system's scores and report, with each other's comparison to it, and the gate."""
        audited = zip(self.systems, self.audit_each(), strict=True)
        first, (scored, report) = next(audited)
        report["model"] = {"name": first.name, **report["model"]}
        for system, theirs in audited:
            report.setdefault("comparisons", []).append(
                {"name": system.name, **compare(scored, report, *theirs), "report": theirs.report}
            )
        if self.limits.has_limits:
            report["gate"] = gate(report, self.limits)
        return Audited(scored, report)
