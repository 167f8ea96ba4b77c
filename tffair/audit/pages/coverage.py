"""What a run's threshold covers besides the named groups: clusters of alike faces, and conditions."""

from collections.abc import Iterator

from tffair.audit.pages.findings import percent, span
from tffair.data.report_schema import Cluster, Condition, Report
from tffair.inference.objections import conditions_above
from tffair.notes import listing

_MOST_NAMED_GROUPS = 3
_GENDERS = 2  # So few groups leave the races unknown.


def who_was_tested(report: Report) -> str:
    if report["debias"].get("has_test_people", True):
        return "These people took no part in fitting or choosing the remedy, or in setting a threshold."
    return (
        "Each pair was scored by a copy of the remedy that was fitted without either person. The threshold "
        "and any shifts were set on these same pairs, so new people's FMRs will lie on either side of these."
    )


def of_clusters(report: Report) -> Iterator[str]:
    clusters = report["debias"].get("clusters", {})
    if len(clusters) < 2:
        return
    name = max(clusters, key=lambda each: clusters[each]["after"]["fmr"])
    worst = clusters[name]["after"]
    yield (
        f"The people fall into {len(clusters)} clusters of alike faces. The highest FMR is the "
        f"{percent(worst['fmr'])} of {name} (95% interval {span(worst['fmr_interval'])}), which has "
        f"{worst['people']:,} people."
    )
    fnmrs = [each["after"]["fnmr"] for each in clusters.values() if "fnmr" in each["after"]]
    if fnmrs:
        risen = [f"{name} ({_fnmrs(clusters[name])})" for name in rejected_more(report)]
        change = (
            f"It rose significantly in {listing(risen)}." if risen else "In none did it rise significantly."
        )
        yield f"Their FNMRs run from {percent(min(fnmrs))} to {percent(max(fnmrs))}. {change}"


def advice_on_labels(report: Report) -> Iterator[str]:
    clusters = report["debias"].get("clusters", {})
    names = {name for each in clusters.values() for name in each["groups"]}
    are_named = len(names) > _GENDERS and all(each["groups"] for each in clusters.values())
    people = [person for each in clusters.values() for person in each["to_label"]]
    if len(clusters) < 2 or are_named or not all(person["identity"] or person["image"] for person in people):
        return
    yield (
        f"To see which clusters stand for which group, fill in the {len(people)} people's groups in "
        "tables/people_to_label.csv, and run debias again with that file as --labels."
    )


def rejected_more(report: Report) -> list[str]:
    """The clusters whose FNMR as served is significantly above the original's."""
    changes = {name: each.get("fnmr_change") for name, each in report["debias"].get("clusters", {}).items()}
    return [name for name, own in changes.items() if own and own["beyond_noise"] and own["difference"] > 0]


def _fnmrs(cluster: Cluster) -> str:
    return f"{percent(cluster['before']['fnmr'])} to {percent(cluster['after']['fnmr'])}"


def make_up(cluster: Cluster) -> str:
    """Its labelled people."""
    commonest = list(cluster["groups"].items())[:_MOST_NAMED_GROUPS]
    return ", ".join(f"{name} {count:,}" for name, count in commonest) or "none"


def of_refitting(report: Report) -> Iterator[str]:
    rejected = report["debias"].get("own_account")
    if rejected:
        changes = [
            f"{name} from {percent(own['before'])} to {percent(own['after'])}"
            for name, own in rejected.items()
        ]
        yield (
            f"Against the earlier run, the share of an account's own attempts that are rejected goes: "
            f"{', '.join(changes)}. "
            "The other figures from before are the bare encoder's, at a threshold that holds these faces."
        )


def conditions_of(report: Report) -> dict[str, Condition]:
    return report["debias"].get("conditions", {}) if "debias" in report else report.get("conditions", {})


def conditions_above_target(report: Report) -> list[str]:
    target = report["operating_points"][0]["target_fmr"]
    return conditions_above(conditions_of(report), target)


def of_conditions(report: Report) -> Iterator[str]:
    conditions = conditions_of(report)
    if not conditions:
        return
    name = max(conditions, key=lambda each: conditions[each]["after"]["fmr"])
    before = [each["before"]["fmr"] for each in conditions.values() if each["before"]]
    original = "The original's" if "debias" in report else "Without the discount, it"
    earlier = f" {original} was {percent(max(before))}." if before else ""
    yield (
        f"Where both faces share one of {len(conditions)} covers or faults, the highest FMR within clusters "
        f"is {percent(conditions[name]['after']['fmr'])}, for {name}.{earlier}"
    )
