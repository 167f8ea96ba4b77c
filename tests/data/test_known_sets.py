"""Miniatures of the field's sets, built from their descriptions."""

import numpy as np
import pytest

import tffair
from tffair import InputError
from tffair.data.readers.labels import landmarks
from tffair.data.readers.pairs.pair_lists import read_pairs
from tffair.data.readers.sources import ReadSettings, load_index
from tffair.data.synthetic.dataset import SyntheticSettings

FACE = np.array([[7, 9], [16, 9], [12, 14], [8, 19], [15, 19]])


def load(path, **flags):
    return load_index(path, SyntheticSettings(), reading=ReadSettings(**flags))


def labels(index, *columns):
    return index.table[list(columns)].to_numpy().tolist()


def line(path, shift):
    return "\t".join([path, "0", *map(str, (FACE + shift).ravel())]) + "\n"


@pytest.fixture
def rfw(make_images):
    names = [f"{person}/{person}_000{n}.jpg" for person in ("m.01", "m.02") for n in (1, 2)]
    root = make_images([f"test/data/{race}/{name}" for race in ("African", "Asian") for name in names])
    for shift, race in enumerate(("African", "Asian")):
        (folder := root / "test/txts" / race).mkdir(parents=True)
        (folder / f"{race}_lmk.txt").write_text("".join(line(f"/test/data/{race}/{n}", shift) for n in names))
        (folder / f"{race}_pairs.txt").write_text("m.01\t1\t2\nm.01\t1\tm.02\t2\n" * 10)
    return root


@pytest.mark.parametrize("part", ["", "test", "test/data"])
def test_rfw_keeps_recurring_ids_apart(rfw, part):
    index = load(rfw / part)
    assert (index.layout, index.counts()["people"]) == ("RFW", 4)
    assert "2 names recur across groups" in index.notes[0]
    assert (landmarks.given(index) == FACE + np.repeat([0, 1], 4)[:, None, None]).all()


def test_rfws_pairs_find_the_prepared_crops_of_their_own_group(rfw, tmp_path):
    with pytest.raises(InputError, match="too small"):
        tffair.prepare(data=rfw, out=tmp_path / "crops")
    assert tffair.prepare(data=rfw, out=tmp_path / "crops", guards=False)["failed"] == 0
    pairs = read_pairs(rfw / "test/txts", load(tmp_path / "crops"))
    for rows in (pairs.first, pairs.second):
        assert list(pairs.images.column("group")[rows]) == ["African"] * 20 + ["Asian"] * 20
    assert list(pairs.same) == [True, False] * 20


def test_bupt_is_found_under_its_wrapping_folders(make_images):
    root = make_images([f"images/race_per_7000/{race}/m.0{race}/1.jpg" for race in ("Asian", "Indian")])
    (root / "lmk.txt").write_text(line("race_per_7000/Indian/m.0Indian/1.jpg", 0))
    index = load(root, labels=root / "lmk.txt")
    assert labels(index, "identity", "group", "x1") == [
        ["Asian/m.0Asian", "Asian", ""],
        ["Indian/m.0Indian", "Indian", "7"],
    ]
    (root / "lmk.txt").write_text("a.jpg\t1\t2\n")
    with pytest.raises(InputError, match="line 1: expected a path, a label and ten"):
        load(root, labels=root / "lmk.txt")


@pytest.mark.parametrize(
    ("name", "layout", "expected"),
    [
        (
            "AgeDB/10_Maria_Callas_35_f.jpg",
            "AgeDB",
            {"identity": "Maria_Callas", "age": 35, "gender": "female"},
        ),
        ("14_Aaron_Johnson_0001.jpg", "CACD", {"identity": "Aaron_Johnson", "age": 14}),
        ("23_50_Cent_0001.jpg", "CACD", {"identity": "50_Cent", "age": 23}),
        ("Album2/009055_1M54.JPG", "MORPH", {"identity": "009055", "age": 54, "gender": "male"}),
        ("Carl_Reiner_0001.jpg", "LFW", {"identity": "Carl_Reiner"}),
    ],
)
def test_labels_are_read_from_file_names(make_images, name, layout, expected):
    index = load(make_images([name]))
    assert (index.layout, index.table.iloc[0][list(expected)].to_dict()) == (f"{layout} file names", expected)


def test_morph_takes_its_races_from_its_table(make_images):
    root = make_images(["Album2/009055_1M54.JPG"])
    (root / "morph_2008_nonCommercial.csv").write_text(
        "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
        "9055,1,01/02/1950,03/04/2004,W,M,NULL,54,NULL,NULL,Album2/009055_1M54.JPG\n"
    )
    assert labels(load(root), "identity", "group", "gender", "age") == [["9055", "W", "M", 54]]


def test_calfws_list_is_dealt_into_folds_of_both_kinds(make_images):
    root = make_images(["A_0001.jpg", "A_0002.jpg", "B_0001.jpg", "B_0002.jpg"])
    text = (
        "B_0001.jpg 2\nB_0002.jpg 2\nA_0001.jpg 1\nA_0002.jpg 1\nA_0001.jpg 0\nB_0001.jpg 0\nA_0002.jpg 0\n"
    )
    (root / "pairs.txt").write_text(text + "B_0002.jpg 0\n")
    pairs = read_pairs(root / "pairs.txt", None)
    assert (pairs.folds, list(pairs.same)) == (2, [True, False, True, False])
    assert np.c_[pairs.first, pairs.second].tolist() == [[0, 1], [0, 2], [2, 3], [1, 3]]
    (root / "pairs.txt").write_text(text)
    with pytest.raises(InputError, match="line 7: the next line must be its partner"):
        read_pairs(root / "pairs.txt", None)


def test_other_column_names_are_mapped(make_images):
    root = make_images(["a/1.jpg", "a/2.jpg"])
    (root / "labels.csv").write_text("File Name;Subject;group;Race\na\\1.jpg;007;old;NA\na\\2.jpg;7;old;x\n")
    columns = "path:file name,identity:Subject,group:race"
    assert labels(load(root, columns=columns), "identity", "group") == [["007", "NA"], ["7", "x"]]
    for given, message in {
        "": "--columns maps other names",
        columns + ",age:years": "no column 'years'",
        "identity": "OURS:YOURS",
    }.items():
        with pytest.raises(InputError, match=message):
            load(root, columns=given)
    report = tffair.evaluate(scores={"cos": [0.9, 0.1], "label": [1, 0]}, columns="score:cos,same:label")
    assert report["operating_points"][0]["fnmr"] == 0


@pytest.mark.parametrize("part", ["", "images", "images/test"])
def test_rfw_keeps_its_landmarks_as_it_unpacks(rfw, part):
    (rfw / "images").mkdir()
    (rfw / "test").rename(rfw / "images/test")
    assert (landmarks.given(load(rfw / part)) == FACE + np.repeat([0, 1], 4)[:, None, None]).all()


def test_cplfws_root_gives_its_aligned_images_alone(make_images):
    names = [f"Made_Up{person}_{n}.jpg" for person in "ABC" for n in (1, 2)]
    index = load(
        make_images([f"{folder}/{name}" for folder in ("images", "aligned images") for name in names])
    )
    assert (index.root.name, len(index), index.counts()["people"]) == ("aligned images", 6, 3)


def test_cfps_protocol_finds_its_images(make_images):
    root = make_images(
        [f"Data/Images/00{p}/{pose}/01.jpg" for p in (1, 2) for pose in ("frontal", "profile")]
    )
    for fold in ("01", "02"):
        (folder := root / "Protocol/Split/FP" / fold).mkdir(parents=True)
        (folder / "same.txt").write_text("1,1\n")
        (folder / "diff.txt").write_text("1,2\n")
    for kind, pose in (("F", "frontal"), ("P", "profile")):
        lines = [f"{p} ../Data/Images/00{p}/{pose}/01.jpg\n" for p in (1, 2)]
        (root / f"Protocol/Pair_list_{kind}.txt").write_text("".join(lines))
    for index in (None, load(root / "Data/Images", layout="person/pose")):
        pairs = read_pairs(root, index)
        assert (list(pairs.same), pairs.folds) == ([True, False] * 2, 2)
        assert [path[-18:] for path in pairs.images.column("path")[pairs.second[:2]]] == [
            "001/profile/01.jpg",
            "002/profile/01.jpg",
        ]


def test_bfws_table_gives_people_groups_and_folds(tmp_path):
    rows = [
        f"{fold},{group}/n{fold}/1.jpg,{group}/n{fold + 9 * (1 - same)}/2.jpg,"
        f"{same},0,0,{group},{group},{score}"
        for fold in (1, 2)
        for group, scores in (("asian_females", (0.6, 0.9)), ("white_males", (0.1, 0.9)))
        for same, score in enumerate(scores)
    ]
    (file := tmp_path / "bfw.csv").write_text(
        "\n".join(["fold,p1,p2,label,id1,id2,att1,att2,senet50", *rows])
    )
    with pytest.raises(InputError, match="--columns=score:senet50"):
        tffair.evaluate(scores=file)
    report = tffair.evaluate(scores=file, columns="score:senet50", threshold=0.5)
    groups = report["operating_points"][0]["groups"]
    assert {name: each["fmr"] for name, each in groups.items()} == {"asian_females": 1, "white_males": 0}
    assert (report["data"]["people"], report["pairs"]["folds"]) == (8, 2)
