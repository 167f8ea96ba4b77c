"""Sets several systems' audits side by side, and holds the first to the user's limits."""

from collections.abc import Iterable, Sequence

from tffair.audit.audit_model import Audited
from tffair.audit.report.assembling import compare
from tffair.audit.report.gate import gate
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.matching.metrics import Metric


def require_comparable(settings: Sequence[AuditSettings], metrics: Sequence[Metric]) -> None:
    """Each has an entry for every system."""
    if len({len(each.threshold) for each in settings}) > 1:
        raise InputError("With --model_flags, every system needs equally many thresholds.")
    is_shared = settings[0].threshold and len({each.threshold for each in settings}) == 1
    if is_shared and len(set(metrics)) > 1:
        raise InputError(
            "One --threshold cannot serve two metrics. Use --fmr, or give each system its own, as in "
            "--model_flags='--threshold=0.6;--threshold=0.3'."
        )


def require_groups(limits: GateSettings, rated: Index, settings: AuditSettings) -> None:
    if limits.max_ratio is not None and len(rated.names("group")) < 2 and not settings.attributes:
        raise InputError(f"--max_ratio compares groups, but {rated.source} has fewer than two to score.")


def side_by_side(names: Sequence[str], audits: Iterable[Audited], limits: GateSettings) -> Audited:
    """The first system's audit, with each other's comparison to it, and the gate."""
    named = zip(names, audits, strict=True)
    name, first = next(named)
    report = first.report
    report["model"] = {"name": name, **report["model"]}
    for name, other in named:
        differences = compare(first.scored, report, other.scored, other.report)
        report.setdefault("comparisons", []).append({"name": name, **differences, "report": other.report})
    if limits.has_limits:
        report["gate"] = gate(report, limits)
    return first
