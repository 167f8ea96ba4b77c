"""Files in the forms that the field uses, with made-up contents, and their right results.

The image files are empty placeholders, or noise.
"""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair import InputError
from tffair.data.readers.image_sets.folders import read_folder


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
        ("npy-imagefolder-order", "embeddings=embeddings.npy data=label_strings.npy", (77, 900, 1, 90)),
        ("pairs-path-path-label", "embeddings=e.npy data=labels.csv pairs=pairs.txt", (2, 40, 5, 40)),
        ("pairs-path-path-label", "embeddings=e.npy data=labels.csv pairs=pairs.csv", (2, 40, 5, 40)),
        ("scores-pyeer", "genuine=genuine.txt impostor=impostor.txt", (3, 160, 7, 40)),
    ],
)
def test_the_errors_are_counted_rightly(run, folder, flags, expected):
    assert errors(run(folder, f"threshold=0.5 {flags}")["operating_points"][0]) == expected


def test_a_folder_that_tools_sort_in_different_ways_is_refused(run):
    with pytest.raises(InputError, match=r"tools sort faces in different ways.*Save the paths"):
        run("npy-imagefolder-order", "embeddings=embeddings.npy data=faces")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("embeddings=e.npz data=labels.csv metric=cosine distances threshold=0.68", (30, 3)),
        ("embeddings=e.npz data=labels.csv metric=euclidean_l2 threshold=1.13", (14, 7)),
        ("scores=cosine_distances.csv distances threshold=0.68", (3, 3)),
    ],
)
def test_deepfaces_thresholds_are_taken_and_shown_as_typed(run, flags, expected, capsys):
    (point,) = run("deepface-thresholds", flags)["operating_points"]
    assert (point["false_matches"], point["false_non_matches"]) == expected
    typed = flags.rpartition("=")[2]
    assert (point["threshold"], point["printed_threshold"]) == (float(typed),) * 2
    assert f"-{typed}" not in capsys.readouterr().out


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
    assert run("awkward-scores", "embeddings=e.npy data=nbsp_identity.csv fmr=0.1")["data"]["people"] == 8


@pytest.mark.parametrize("file", ["faces.csv", "faces_no_box.csv", "faces_numpy_text.csv"])
def test_vectors_as_text_are_read_and_the_box_beside_them_is_not(run, file):
    point = run("embedding-as-text", f"embeddings={file} data=labels.csv threshold=0.4")["operating_points"][
        0
    ]
    assert (point["false_matches"], point["false_non_matches"]) == (111, 4)


VECTORS = np.random.default_rng(0).normal(size=(6, 20)).round(3)
FORMS = {
    "a list": lambda row: str(row.tolist()),
    "a tuple": lambda row: str(tuple(row.tolist())),
    "NumPy's repr": lambda row: repr(row.astype(np.float32)),
    "a list of NumPy's numbers": lambda row: f"[{', '.join(f'np.float32({each})' for each in row)}]",
    "a batch of one": lambda row: str([row.tolist()]),
    "PostgreSQL's array": lambda row: "{" + ",".join(map(str, row)) + "}",
    "no brackets": lambda row: " ".join(map(str, row)),
}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("form", FORMS)
def test_a_vector_in_a_cell_is_read_however_it_was_printed(form, separator, tmp_path):
    table = pd.DataFrame(
        {"box": "[1, 2, 3, 4]", "Name": list("abcdef"), "feature": map(FORMS[form], VECTORS)}
    )
    table.assign(confidence=0.99).to_csv(tmp_path / "x.csv", sep=separator)
    found = tffair.search(gallery=tmp_path / "x.csv", probes=VECTORS, threshold=0.999)["candidates"]
    assert found["identity"].tolist() == list("abcdef")


def test_numbered_columns_are_the_vector_and_a_shortened_one_is_refused(tmp_path):
    table = pd.DataFrame(VECTORS).add_prefix("e").assign(confidence=np.linspace(50, 99, 6) + 0.5)
    table.to_csv(tmp_path / "x.csv")
    assert (
        len(tffair.search(gallery=tmp_path / "x.csv", probes=VECTORS, threshold=0.999)["candidates"].dropna())
        == 6
    )
    pd.DataFrame({"identity": list("ab"), "embedding": list(np.ones((2, 2000)))}).to_csv(tmp_path / "x.csv")
    with pytest.raises(InputError, match="was shortened with"):
        tffair.evaluate(embeddings=tmp_path / "x.csv", data={"identity": list("ab")})


@pytest.mark.parametrize("gallery", ["gallery.index", "gallery.json", "gallery.csv", "people"])
def test_a_gallery_is_read_as_its_program_keeps_it(gallery, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "search-containers")
    flags = {
        "gallery": gallery,
        "gallery_labels": "names.csv" if "index" in gallery else None,
        "threshold": 0.5,
    }
    found = tffair.search(probes="probes.npy", **flags)["candidates"]
    assert found["identity"].fillna("").tolist() == ["person07", "person19", "person03", "", ""]
    assert found["score"][:3].tolist() == pytest.approx([0.822, 0.748, 0.869], abs=5e-4)
    assert tffair.search(probes="probe_1d.npy", **flags)["candidates"]["identity"].tolist() == ["person07"]


@pytest.mark.parametrize(
    "content",
    [
        {"a": VECTORS[:3].tolist(), "b": VECTORS[3:].tolist()},
        {"names": list("aaabbb"), "encodings": VECTORS.tolist()},
        [
            {"name": name, "embedding": row, "box": [1, 2, 3, 4]}
            for name, row in zip("aaabbb", VECTORS.tolist(), strict=True)
        ],
    ],
)
def test_json_may_give_a_person_several_vectors(content, tmp_path):
    (tmp_path / "x.json").write_text(json.dumps(content))
    found = tffair.search(gallery=tmp_path / "x.json", probes=VECTORS, threshold=0.999)["candidates"]
    assert found["identity"].tolist() == list("aaabbb")


@pytest.mark.parametrize("top", ["name,embedding,x,y\n,,px,px", "name,,x,y", "My faces\nname,embedding,x,y"])
def test_the_box_is_not_the_vector_whatever_stands_above_them(top, tmp_path):
    lines = [f'{name},"{row.tolist()}",1.5,2.5' for name, row in zip("abcdef", VECTORS, strict=True)]
    (tmp_path / "x.csv").write_text("\n".join([top, *lines]))
    found = tffair.search(gallery=tmp_path / "x.csv", probes=VECTORS, threshold=0.999)["candidates"]
    assert found["identity"].tolist() == list("abcdef")


def test_a_record_without_a_name_leaves_the_others_whole(tmp_path):
    names = [None, "Bo", "Cem", "Dee", "Eve", "Flo"]
    records = [{"name": name, "embedding": row} for name, row in zip(names, VECTORS.tolist(), strict=True)]
    (tmp_path / "x.json").write_text(json.dumps(records))
    found = tffair.search(gallery=tmp_path / "x.json", probes=VECTORS, threshold=0.999)["candidates"]
    assert found["identity"].tolist() == ["", *names[1:]]
