"""Files in the forms that the field uses, with made-up contents, and their right results.

The image files are empty placeholders, or noise.
"""

import shlex
from pathlib import Path

import pytest

import tffair
from tffair import InputError
from tffair.data.readers.folders import read_folder


@pytest.fixture
def run(monkeypatch):
    def evaluate(folder, flags):
        monkeypatch.chdir(Path(__file__).parent / folder)
        given = (flag.partition("=") for flag in shlex.split(flags))
        return tffair.evaluate(
            **{name: float(value) if name == "max_ratio" else value or True for name, _, value in given}
        )

    return evaluate


def errors(part):
    return tuple(
        part[key] for key in ("false_matches", "impostor_pairs", "false_non_matches", "genuine_pairs")
    )


def rates(report):
    groups = report["operating_points"][0]["groups"]
    return {
        name: (round(100 * each["fmr"], 2), round(100 * each["fnmr"], 2)) for name, each in groups.items()
    }


def notes(report):
    return " ".join(report["notes"])


CELEBA, CONTAINERS, EUCLIDEAN = (
    "celeba-lists",
    "embeddings-other-containers",
    "embeddings-euclidean-threshold",
)
PARTITION = "labels=list_eval_partition.csv columns=path:image_id,split:partition"


@pytest.mark.parametrize(
    ("folder", "flags", "expected"),
    [
        (CELEBA, "embeddings=e.npy data=identity_CelebA.txt", (190, 3915, 15, 90)),
        (CELEBA, "embeddings=e.npy data=identity_with_header.txt columns=path:image", (190, 3915, 15, 90)),
        (CELEBA, f"embeddings=e.npy data=labels.csv {PARTITION}", (27, 405, 8, 30)),
        ("cplfw-flat-folder", "embeddings=e.npz data=images pairs=pairs_CPLFW.txt", (2, 40, 5, 40)),
        (EUCLIDEAN, "embeddings=e.npy data=labels.csv threshold=0.6 distances", (25, 3040, 0, 120)),
        (EUCLIDEAN, "embeddings=e.npy data=labels.csv threshold=0.6 metric=euclidean", (25, 3040, 0, 120)),
        (CONTAINERS, "embeddings=reps.csv data=labels.csv", (17, 405, 2, 30)),
        (CONTAINERS, "embeddings=e.npy data=labels_openface.csv", (17, 405, 2, 30)),
        (CONTAINERS, "embeddings=positional.npz data=labels.csv", (17, 405, 2, 30)),
        (CONTAINERS, "embeddings=positional.npz", (17, 405, 2, 30)),
        (CONTAINERS, "embeddings=e.npy data=label_strings.npy", (17, 405, 2, 30)),
        ("npy-imagefolder-order", "embeddings=embeddings.npy data=faces", (77, 900, 1, 90)),
        ("pairs-path-path-label", "embeddings=e.npy data=labels.csv pairs=pairs.txt", (2, 40, 5, 40)),
        ("pairs-path-path-label", "embeddings=e.npy data=labels.csv pairs=pairs.csv", (2, 40, 5, 40)),
        ("scores-pyeer", "genuine=genuine.txt impostor=impostor.txt", (3, 160, 7, 40)),
    ],
)
def test_the_errors_are_counted_rightly(run, folder, flags, expected):
    assert errors(run(folder, f"threshold=0.5 {flags}")["operating_points"][0]) == expected


def test_two_files_of_bare_scores_are_pointed_to_their_flags(run):
    with pytest.raises(InputError, match="--genuine=FILE --impostor=FILE"):
        run("scores-pyeer", "scores=genuine.txt,impostor.txt")


def test_a_distance_is_not_taken_for_a_cosine(run):
    with pytest.raises(InputError, match=r"accepts 100% of all pairs.*--metric=euclidean"):
        run(EUCLIDEAN, "embeddings=e.npy data=labels.csv threshold=0.6")


def test_bands_of_age_do_not_block_a_run(run):
    flags = (
        "embeddings=e.npy data=labels.csv labels=attributes.csv columns=path:file,group:race threshold=0.5"
    )
    assert rates(run("fairface-age-bands", flags)) == {"North": (7.09, 15.56), "South": (4.87, 17.78)}
    with pytest.raises(InputError, match=r"'9-Mar' does not fit.*into a date"):
        run("fairface-age-bands", f"{flags} attributes=age")


def test_folders_of_splits_are_not_groups(run):
    report = run("folders-train-val", "embeddings=e.npz data=faces threshold=0.5")
    assert errors(report["operating_points"][0]) == (118, 1792, 2, 224)
    assert not report["operating_points"][0].get("groups")
    assert report["data"]["people"] == 8


def test_a_marker_of_a_missing_group_is_doubted_and_a_flag_settles_it(run):
    flags = "embeddings=e.npy threshold=0.5 max_ratio=1.5"
    assert "--missing=NA" in notes(run("group-NA", f"{flags} data=labels.csv"))
    for data in ("labels.csv missing=NA", "labels_blank.csv"):
        report = run("group-NA", f"{flags} data={data}")
        assert rates(report) == {"f": (4.65, 32.22), "m": (3.93, 24.44)}
        assert (report["gate"]["failures"], report["gate"]["outcome"]) == ([], "too_little_data")


@pytest.mark.parametrize("file", ["scores.csv", "by_group.csv"])
def test_separable_scores_sorted_by_class_get_no_false_accuracy(run, file):
    report = run("scores-sorted-by-class", f"scores={file} threshold=0.5")
    pairs = report["pairs"]
    found = [part["accuracy"] for part in (pairs, *pairs.get("groups", {}).values()) if "accuracy" in part]
    assert all(accuracy > 0.99 for accuracy in found)
    assert found or "no pair accuracy for the whole list" in notes(report)


def test_images_without_an_extension_are_found():
    table = read_folder(Path(__file__).parent / "yale-no-extension/faces").table
    assert (len(table), table["identity"].nunique()) == (9, 3)


def test_a_dominant_person_makes_a_note_and_no_gap(run):
    report = run("awkward-scores", "embeddings=dominant.npy data=dominant.csv threshold=0.4")
    for group in report["operating_points"][0]["groups"].values():
        assert group["fnmr_interval"][0] < 0.188 < group["fnmr_interval"][1]
        assert not group["fnmr_gap"]["beyond_noise"]
    assert "99%" in notes(report)
    assert "--weight=people" in notes(report)


def test_thousands_separators_are_read_or_named(run):
    with pytest.raises(InputError, match="thousands separator"):
        run("awkward-scores", "scores=thousands.csv")


def test_a_printed_threshold_gives_the_printed_rates(run):
    (point,) = run("awkward-scores", "scores=int_scores.csv fmr=0.01")["operating_points"]
    (again,) = run("awkward-scores", f"scores=int_scores.csv threshold={point['printed_threshold']}")[
        "operating_points"
    ]
    assert errors(again) == errors(point)


def test_accuracy_does_not_depend_on_the_scale(run):
    for file in ("int_scores.csv", "probabilities.csv"):
        assert run("awkward-scores", f"scores={file}")["pairs"]["accuracy"] == pytest.approx(0.9367, abs=5e-5)


@pytest.mark.parametrize("file", ["cross_only.csv", "saturated.csv"])
def test_the_gate_does_not_pass_on_nothing(run, file):
    report = run("awkward-scores", f"scores={file} max_ratio=1.1")
    assert not report["gate"]["passed"]
    assert ("tie" in notes(report)) or file == "cross_only.csv"


def test_duplicates_are_counted(run):
    twice, once = (
        run("awkward-scores", f"embeddings={name}.npy data={name}.csv") for name in ("dup", "nodup")
    )
    assert twice["duplicate_images"] == once["data"]["images"]
    assert not once.get("duplicate_images")
    assert str(twice["duplicate_images"]) in notes(twice)


def test_a_no_break_space_makes_no_person(run):
    with pytest.raises(InputError, match="has both 'Person"):
        run("awkward-scores", "embeddings=e.npy data=nbsp_identity.csv fmr=0.1")
