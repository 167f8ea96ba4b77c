"""What a debias run's report says about the gap that is left, and about labels that may be wrong."""

from collections.abc import Iterator

from tffair.audit.sections import Lever, Rates, Report
from tffair.reporting.findings import percent

_LEFT_OPEN = ("remains", "widened", "narrowed")


def lever_name(lever: Lever) -> str:
    if lever["lever"] == "second_attempt":
        return "A second attempt"
    if lever["lever"] == "retake":
        return f"Retaking the worst {lever['share']:.0%}"
    count = lever["photographs"]
    return "One enrolled photograph" if count == 1 else f"{count} enrolled photographs"


def lever_classes(levers: list[Lever]) -> list[str]:
    return list(dict.fromkeys(name for lever in levers for name in lever["groups"]))


def worst_fmr(classes: dict[str, Rates]) -> str:
    return percent(max(rates["fmr"] for rates in classes.values()))


def next_steps(report: Report) -> Iterator[str]:
    section = report["debias"]
    levers = section["levers"]
    if "fnmr" not in report["operating_points"][0]:
        yield "To measure the FNMR, give identities for some people who have two images each."
        return
    if len(levers) > 1:
        best = min(levers, key=lambda lever: lever["worst_fnmr"])
        highest = [rates["fnmr_interval"][1] for rates in best["groups"].values() if "fnmr" in rates]
        if max(highest, default=1) < levers[0]["worst_fnmr"]:
            rate = "worst FNMR" if len(best["groups"]) > 1 else "FNMR over all pairs"
            yield (
                f"{lever_name(best)} would help most. The {rate} would go from "
                f"{percent(levers[0]['worst_fnmr'])} to {percent(best['worst_fnmr'])}, at equal security."
            )
        else:
            yield "The test people do not show that more photographs or attempts would help."
    elif "pairs_across" not in report.get("note_codes", ()):
        yield "Too few test people have three photographs to measure what enrolling more would do."
    encoder = report["before"]["model"]
    if encoder.get("mirror") == "none":
        yield "Try --mirror=sum too, which adds each face's mirror image and doubles the encoder's work."
    if section["gap"]["fnmr"]["verdict"] in _LEFT_OPEN and "tuning" not in section:
        yield (
            "A gap in FNMR is left. Without more or better photographs, the next step is to fine-tune, with "
            "--effort=tune."
        )


def of_suspects(report: Report) -> Iterator[str]:
    suspects = report["debias"]["suspects"]
    if suspects["test"]:
        yield (
            f"Some test images may have the wrong person's name, in {_couples(len(suspects['test']))}. All "
            "figures count them as false matches. Without those pairs, the worst FNMR at equal security "
            f"goes from {percent(suspects['worst_before'])} to {percent(suspects['worst_after'])}, and the "
            f"highest FMR as served is {worst_fmr(suspects['served'])}."
        )
    if suspects["fitting"]:
        yield (
            f"Among the fitting people, labels look wrong in {_couples(len(suspects['fitting']))}. They may "
            "have made the threshold stricter. Look at their images, correct what is wrong, and run "
            "debias again."
        )


def _couples(count: int) -> str:
    return "one pair of identities" if count == 1 else f"{count} pairs of identities"
