"""The page that is signed says only what the figures show, and fits 300 words and one sheet."""

import copy
import html
import re
from unittest import mock

import numpy as np
import pytest

import tffair
from tests.audit.browser import printed_pages
from tffair.audit.pages import charts, figures, latex, page
from tffair.audit.pages.summary import summarise, summarise_debiasing
from tffair.audit.pages.wording import percent
from tffair.inference.objections import add_objections

pytestmark = pytest.mark.slow

HOSTILE = {
    "markup": '<script>alert(1)</script>"><img src=x> {{ 7*7 }} \u202e',
    "short words": "a b c d e f g h i j k l m n o p q r s t u v w x y z " * 4,
    "wide letters": "W" * 200,
}
DOUBTFUL = ["near_chance", "seen_in_training", "perhaps_seen", "uneven_lengths", "unknown_identities"]
OTHER_CODES = ["duplicate_images", "dominant_person", "failed_comparisons", "pairs_across", "broken_promise"]


def rates(fmr, low, high):
    return {"fmr": fmr, "fmr_interval": [low, high], "impostor_pairs": 1000}


def with_conditions(report, **conditions):
    report = copy.deepcopy(report)
    report["debias"]["conditions"] = {name: {"before": {}, "after": own} for name, own in conditions.items()}
    return report


def with_notes(report, codes):
    return {
        **report,
        "notes": [*report["notes"], *(f"Try --flag for {code}." for code in codes)],
        "note_codes": [*report["note_codes"], *codes],
    }


def with_unused_faces(report):
    gap = {"beyond_noise": True, "difference": 0.1}
    own = {"images": 100, "failed": 7, "rate": 0.07, "rate_interval": [0.03, 0.14]}
    groups = {name: {**own, "gap": gap} for name in list(report["operating_points"][0]["groups"])[:9]}
    return {**report, "refusals": {**own, "groups": groups}, "enrolment": {**own, "groups": groups}}


def with_missed_target(report):
    report = copy.deepcopy(report)
    next(iter(report["operating_points"][0]["groups"].values())).update(rates(0.3, 0.2, 0.4))
    add_objections(report)
    return report


def with_everything(report):
    report = with_unused_faces(with_notes(report, [*DOUBTFUL, *OTHER_CODES] * 3))
    report["data"] = {
        **report["data"],
        "synthetic": True,
        "without_group": 9,
    }
    return report


@pytest.fixture(scope="module")
def reports(crowd, planted, tmp_path_factory):
    table, x = crowd(people=300)
    table = table.assign(split=np.where(table["gender"] == "f", "val", "test"))
    people, vectors = planted()

    def audit(**flags):
        return tffair.evaluate(embeddings=x, **{"data": table, **flags})

    def debias(data, **flags):
        flags = {"metric": "cosine", "fmr": 0.05, "remedies": "centre", "confidence": 0.99, **flags}
        with mock.patch.object(page, "write_report"):
            return tffair.debias(embeddings=vectors, data=data, out=tmp_path_factory.mktemp("run"), **flags)

    found = {
        "pass": audit(threshold=0.7, max_fmr=0.05),
        "pooled": audit(fmr=0.01),
        "no target": audit(threshold=0.7),
        "ratio": audit(threshold=0.7, max_fmr=0.05, max_ratio=1.25),
        "no groups": audit(data=table.drop(columns="group"), threshold=0.7, max_fmr=0.05),
        "attribute": audit(data=table.assign(group=table["gender"], kind=table["group"]), attributes="kind"),
        "searches": audit(fpir=0.05),
        "tested": debias(people),
        "cross-fitted": debias(people.drop(columns="split")),
        "no identities": debias(None),
        "no labels": debias(people[["identity"]]),
    }
    interval = found["no target"]["operating_points"][0]["groups"]["b"]["fmr_interval"]
    found["unsure"] = audit(threshold=0.7, max_fmr=float(np.mean(interval)))
    found["masks"] = with_conditions(found["tested"], mask=rates(0.2, 0.1, 0.3), glare=rates(0.01, 0, 0.02))
    found["objection"] = with_missed_target(found["tested"])
    found["refusals"] = with_unused_faces(found["pass"])

    limits = {"max_ratio": 1.01, "max_fmr": 1e-4, "max_fnmr": 1e-4, "max_fpir": 1e-4, "max_fnir": 1e-4}
    number = table["identity"].str[1:].astype(int) // 2 % 50
    for kind, name in HOSTILE.items():
        named = {"fpir": 0.1, "intended_use": name * 50}
        many = table.assign(group=name + number.astype(str))
        found[f"50 groups, {kind}"] = audit(data=many, **named)
        found[f"8 groups, {kind}"] = audit(data=table.assign(group=name + (number % 8).astype(str)), **named)
        failed = with_everything(audit(data=many, attributes="gender", **named, **limits))
        failed["data"]["pair_list"] = "pairs.txt"
        failed["gate"]["checks"] += [{**each, "outcome": "not_met"} for each in failed["gate"]["checks"]]
        failed["model"]["name"] = failed["data"]["source"] = name
        found[f"every limit and note, {kind}"] = failed
        run = debias(people.drop(columns="split").assign(group=name + people["group"]), **named)
        run = with_conditions(with_missed_target(run), **dict.fromkeys("abcdef", rates(0.2, 0.1, 0.3)))
        found[f"every objection and note, {kind}"] = with_everything(run)
    return found


@pytest.fixture(scope="module")
def pages(reports, tmp_path_factory):
    found = {}
    with (
        mock.patch.object(figures, "render", return_value=b"<svg/>"),
        mock.patch.object(charts, "save_before_after"),
        mock.patch.object(latex, "write_tables"),
    ):
        for name, report in reports.items():
            folder = tmp_path_factory.mktemp("page")
            page.write_report(folder, report)
            found[name] = (folder / "report.html").read_text()
    return found


def first_page(whole):
    return re.search(r'<section id="first-page">.*?</section>', whole, re.DOTALL)[0]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_the_first_page_has_at_most_300_words_and_no_flag_or_abbreviation(pages):
    for name, whole in pages.items():
        text = text_of(first_page(whole))
        assert len(text.split()) <= 300, name
        assert not re.search(r"--\w|\b(FN?MR|F[NP]IR|tffair|None|nan)\b", text), name
        assert text.count("?") == 3, name
        assert not re.search("<(script|img)", first_page(whole)), name


@pytest.mark.parametrize("paper", ["A4", "letter"])
def test_each_first_page_prints_on_one_sheet(pages, paper, tmp_path):
    head = pages["pass"].partition("<section")[0]
    sheets = [f'<div style="break-before: page">{first_page(whole)}</div>' for whole in pages.values()]
    assert printed_pages(head + "".join(sheets), paper, tmp_path) == len(pages)


def test_the_advice_and_the_appendix_each_begin_a_sheet(pages, tmp_path):
    start = pages["cross-fitted"].partition("Appendix</h1>")[0]
    assert printed_pages(f"{start}Appendix</h1>", "A4", tmp_path) == 3
    advice = start.partition("For the engineer")[2]
    assert "--test_share" in advice
    assert "[conditions_not_covered]" in advice


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("pass", ["target? Yes.", "shown to be met for every group", "chosen by the user", "limits are met"]),
        ("pooled", ["target? No.", "significantly above it for group b.", "set for all pairs together"]),
        ("unsure", ["target? Too few people to tell.", "tested to tell for group b.", "too little data"]),
        ("no target", ["target? No target was stated.", "Group c is rejected significantly more"]),
        ("ratio", ["target? Yes.", "limit is not met. That concerns the limit on the ratio between groups'"]),
        ("no groups", ["target? Not known", "Any named group, such as a race: none was measured"]),
        ("attribute", ["target? No.", "significantly above it for kind b"]),
        ("tested", ["target? Yes.", "Masks, sunglasses and poor light, unless"]),
        ("cross-fitted", ["target? Not proven.", "This is no independent test"]),
        ("no labels", ["clusters of similar faces", "none was measured", "Rejections run from"]),
        ("no identities", ["960 photographs", "clusters of similar faces", "No rejection rate was measured"]),
        ("masks", ["target? Not in every condition.", "share a condition: mask.", "only simulated"]),
        ("objection", ["audit Do not deploy it. A threshold accepts significantly more", "target? No."]),
        ("refusals", ["refused 7.00% of photographs, significantly more for group a", "No face was found"]),
        ("every limit and note, short words", ["limit is not met", "better than chance", "refused 7.00%"]),
        (
            "every objection and note, short words",
            ["Do not deploy it. A threshold", "no independent", "a condition"],
        ),
    ],
)
def test_the_first_page_says_what_was_found(pages, name, phrases):
    text = text_of(first_page(pages[name]))
    assert [phrase for phrase in phrases if phrase not in text] == [], text


@pytest.mark.parametrize("code", DOUBTFUL)
def test_a_doubtful_test_shows_nothing_to_be_met(reports, code):
    text = "\n".join(summarise(with_notes(reports["pass"], [code])))
    assert "target? Not proven." in text
    assert "shown to be met" not in text
    assert f"[{code}]" in text


def test_what_a_crowded_first_page_leaves_out_is_on_the_next(pages):
    first, _, advice = pages["every limit and note, short words"].partition("For the engineer")
    assert "The next page says more." in first
    assert "Two photographs of the same kind." not in first
    assert "Two photographs of the same kind." in advice
    assert "The first page in full" not in pages["pass"]


def test_a_run_that_is_audited_on_its_val_people_is_not_shown_to_meet_its_target(reports):
    report = copy.deepcopy(reports["pass"])
    report["operating_points"][0].update(
        target_fmr=0.05, confidence=0.8, threshold_from="all pairs of the val people"
    )
    assert "target? Yes." in "\n".join(summarise(report))
    report["data"]["split"] = "val"
    assert "Not proven. The same people may have set the threshold." in "\n".join(summarise(report))


def test_a_rise_in_rejections_is_named_and_no_loss_of_faces_is_not(reports):
    report = copy.deepcopy(reports["tested"])
    changes = report["debias"]["operating_points"][0]["groups"]
    changes["a"]["fnmr"].update(difference=0.1, beyond_noise=True)
    changes["b"]["fnmr"].update(difference=-0.1, beyond_noise=True)
    report["debias"]["clusters"] = {}
    report["enrolment"] = {"images": 100, "failed": 0, "rate": 0, "groups": {}}
    text = "\n".join(summarise_debiasing(report))
    assert "rejections rose for group a." in text
    assert "No face was found" not in text


def test_every_percentage_is_the_target_or_a_rate_at_the_served_threshold(reports, pages):
    groups = reports["tested"]["operating_points"][0]["groups"].values()
    served = {percent(own[rate]) for own in groups for rate in ("fmr", "fnmr")}
    shown = re.findall(r"\d+\.\d+%", text_of(first_page(pages["tested"])))
    assert set(shown) == {*served, "5.00%"}


def test_a_chart_of_many_groups_has_the_least_secure_and_the_most_rejected(reports, pages):
    groups = reports["50 groups, wide letters"]["operating_points"][0]["groups"].values()
    chart = text_of(re.search("<figure>.*</figure>", pages["50 groups, wide letters"], re.DOTALL)[0])
    assert percent(max(own["fmr"] for own in groups)) in chart
    assert percent(max(own["fnmr"] for own in groups)) in chart
    assert "The appendix has all 50." in chart


def test_searches_and_baselines_appear_only_on_request(reports, pages, crowd):
    for name in ("pooled", "tested"):
        summary = (summarise_debiasing if name == "tested" else summarise)(reports[name])
        text = " ".join([text_of(pages[name].partition("<body>")[2]), *summary])
        assert not re.search("(?i)search|galler|FPIR|FairCal", text)
        assert "post_hoc" not in {**reports[name], **reports[name].get("before", {})}
        assert {"open_set", "searching"} <= reports[name].keys()
    assert "Searching a gallery" in pages["searches"]
    table, x = crowd()
    for flags in ({"max_fpir": 0.5}, {"search_rank": 2}, {"gallery_seed": 1}, {"distractors": -x}):
        assert "FPIR and FNIR at" in "\n".join(summarise(tffair.evaluate(embeddings=x, data=table, **flags)))
    report = tffair.evaluate(embeddings=x, data=table, val_share=0.5, faircal_clusters=2)
    assert report["post_hoc"]["faircal"]["clusters"] == 2
