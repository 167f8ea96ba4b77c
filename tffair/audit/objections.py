"""Why a run must not be deployed, by its own report."""

from tffair.audit.sections import Report
from tffair.audit.warnings import broken_promises


def objections_to(report: Report) -> list[str]:
    """For a run's report, of any release. A pair list's impostors are chosen, so they test no promise."""
    found = []
    if "debias" in report and report["debias"]["gap"]["verdict"] == "opened":
        found.append("The remedy widens a gap in FMR beyond the limit.")
    if "pair_list" not in report["data"]:
        for point in report["operating_points"]:
            if "confidence" in point:
                found += broken_promises(point)
    return found


def add_objections(report: Report) -> None:
    if found := objections_to(report):
        report["do_not_deploy"] = found
