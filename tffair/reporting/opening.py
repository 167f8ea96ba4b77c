"""The summary that opens a page, for a reader who must sign it. It explains each term as it comes."""

from collections.abc import Iterator

from tffair.audit.sections import FMR, FNIR, FNMR, FPIR, ErrorKind, OperatingPoint, Report
from tffair.audit.warnings import FEW_ERRORS, divisions, listing, of_shortfall, outside_scores
from tffair.reporting import advice, findings, limits
from tffair.reporting.findings import percent

_HARMS = {
    FMR: "false matches",
    FNMR: "false non-matches",
    FPIR: "false finds in searches",
    FNIR: "misses in searches",
}
_SEARCHES = {
    FPIR: "found someone for {} of strangers' faces (the false positive identification rate, FPIR)",
    FNIR: "missed {} of enrolled people's (the false negative identification rate, FNIR)",
}


def tested(report: Report) -> str:
    data = report["data"]
    groups = report["operating_points"][0].get("groups", {})
    if "pairs" in data:
        faces = f"{data['pairs']:,} pairs of faces" + (
            f" of {data['people']:,} people" if "people" in data else ""
        )
    elif "templates" in data:
        faces = (
            f"{data['people']:,} people in {data['templates']:,} templates, which are sets of one person's "
            "images"
        )
    else:
        faces = f"{data['images']:,} images of {data['people']:,} people"
    system = {"scores": "the scores in", "embeddings": "the face vectors in"}.get(
        report["model"].get("kind", ""), ""
    )
    system = "the remedied system" if "remedy" in report["model"] else system
    name = report["model"].get("name", "the encoder of this run")
    name = name if name.startswith("the ") else f"{system} {name}"
    source = "" if data["source"] in name else f", from {data['source']}"
    sentences = [f"We tested {name.strip()} on {faces}{source}."]
    if groups:
        sizes = [
            f"{group} ({part['people']:,} people)" if "people" in data else group
            for group, part in groups.items()
        ]
        sentences.append(f"The groups are {listing(sizes)}.")
    return " ".join(
        sentences + ["The faces are drawn, so this says nothing about real people."] * data["synthetic"]
    )


def _sure_gaps(report: Report) -> list[str]:
    """Each is the rest of a sentence that begins with a class."""
    points: list[tuple[OperatingPoint, tuple[ErrorKind, ...]]] = [
        (report["operating_points"][0], (FMR, FNMR))
    ]
    points += [
        (point, (FPIR, FNIR))
        for point in report.get("open_set", [])[:1]
        if findings.were_searches_asked_for(report)
    ]
    found = []
    for point, kinds in points:
        for (attribute, division), kind in (
            (each, kind) for each in divisions(point).items() for kind in kinds
        ):
            gaps = {name: part[kind.gap] for name, part in division["groups"].items() if kind.gap in part}
            if names := [name for name, gap in gaps.items() if gap["beyond_noise"] and gap["difference"] > 0]:
                found.append(f"more {_HARMS[kind]} for {attribute} {listing(names)}")
            elif (ends := division["worst_against_best"].get(kind.rate)) and ends["beyond_noise"]:
                found.append(f"more {_HARMS[kind]} for {attribute} {ends['worst']} than for {ends['best']}")
    return found


def found(report: Report) -> Iterator[str]:
    point = report["operating_points"][0]
    rejected = "How often it rejects pairs of one person is not known."
    if "fnmr" in point:
        rejected = (
            f"It wrongly rejected {percent(point['fnmr'])} of the pairs of one person (the false "
            "non-match rate, FNMR)."
        )
    yield (
        "The system scores how alike two faces are, and takes them for one person if the score passes a "
        f"cut-off, the threshold. At {point['printed_threshold']}, it wrongly accepted "
        f"{percent(point['fmr'])} of the pairs of different people (the false match rate, FMR). {rejected}"
    )
    if "too_few_people" in point:
        yield of_shortfall(point)
    if not divisions(point) or outside_scores(point):
        yield "No groups could be compared."
    elif gaps := _sure_gaps(report):
        yield f"Beyond what chance explains, there are {'; '.join(gaps[:4])}."
    else:
        yield (
            "No gap between the groups is larger than chance could explain. That does not show that they are "
            "equal."
        )
    if "searching" in report:
        search = report["searching"]["at_pair_threshold"]
        gallery = report["searching"]["gallery"]
        said = [
            words.format(percent(search[kind.rate]))
            for kind, words in _SEARCHES.items()
            if kind.rate in search
        ]
        size = gallery["people"] + gallery["distractors"]
        yield (
            f"In searches of a gallery of {size:,} enrolled people, the same threshold {', and '.join(said)}."
        )
    if failures := report.get("enrolment"):
        yield (
            f"No face was found in {percent(failures['rate'])} of the photographs, and the other rates leave "
            "those out."
        )
    if "refusals" in report:
        share = percent(report["refusals"]["rate"])
        yield f"{share} of the scored faces could not be used, and match nobody."
    yield from findings.with_refusals(report["operating_points"][0])


def against_limits(report: Report) -> list[str]:
    if "gate" in report:
        return limits.verdict(report)
    if "debias" in report:
        target = percent(report["operating_points"][0]["target_fmr"])
        return [
            "The remedy aimed to hold the FMR of each named group, and of each cluster of alike faces, to "
            f"{target}, and to reject the worst-served as seldom as it could. "
            f"A rate above {report['debias']['max_ratio']:g} times the other groups' counts as a gap."
        ]
    return ["No limits were stated, so this report neither passes nor fails the system."]


def next_steps(report: Report) -> Iterator[str]:
    gate = report.get("gate")
    point = report["operating_points"][0]
    broken = [each for each in gate["checks"] if each["outcome"] == "not_met"] if gate else []
    if "debias" in report:
        yield from advice.next_steps(report)
    elif gate is None:
        yield (
            "State your limits, and test against them with tffair evaluate --max_ratio, --max_fmr and "
            "--max_fnmr."
        )
    elif gate["outcome"] == "too_little_data":
        yield "Test on more people before you rely on the limits."
    if any(not each.get("is_ratio") for each in broken):
        yield (
            "Move the threshold if the other kind of error has room, or else use a better model or better "
            "images."
        )
    if "debias" not in report and (
        any(each.get("is_ratio") for each in broken) or (_sure_gaps(report) and not gate)
    ):
        yield "Look at the worst errors with --worst_pairs. tffair debias may narrow the gap."
    search = report.get("searching", {}).get("at_pair_threshold", {})
    if search.get("false_positives", 0) >= FEW_ERRORS and search["fpir"] > 2 * point["fmr"]:
        yield "Do not use the threshold for pairs in a search. Set one for your own gallery's size."
    if report["notes"]:
        yield "Read the notes below, which limit what the figures show."
    if gate and gate["outcome"] == "met":
        yield "Test again when the model, the cameras or the people change."
