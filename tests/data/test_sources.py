import numpy as np
import pandas as pd
import pytest

from tffair import InputError
from tffair.data.readers.sources import load_index
from tffair.data.synthetic.dataset import SyntheticSettings

CLEAN = "path,identity,group,age,split\na/1.png,007,NA,3.5,train\na/2.png,007,,,train\nb/1.png,7,Süd,40,val\n"


def load(path):
    return load_index(str(path), SyntheticSettings())


@pytest.fixture
def manifest(make_images):
    path = make_images(["a/1.png", "a/2.png", "b/1.png"]) / "labels.csv"

    def write(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("3.5", "3,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        "Faces, December\n\n" + CLEAN,
        CLEAN.replace("path,identity", '"Path", IDENTITY')
        .replace("train", "Train")
        .replace("val", "Validation"),
        CLEAN.replace("a/", ".\\a\\"),
        CLEAN.replace(",,,train", ",,NA,train"),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(manifest, text):
    index = load(manifest(text))
    assert index.table.drop(columns="age").to_numpy().tolist() == [
        ["a/1.png", "007", "NA", "train"],
        ["a/2.png", "007", "", "train"],
        ["b/1.png", "7", "Süd", "val"],
    ]
    np.testing.assert_array_equal(index.column("age"), [3.5, np.nan, 40])
    assert index.counts() == {"images": 3, "people": 2, "without_group": 1, "without_age": 1}
    assert index.fingerprint() == load(manifest(CLEAN)).fingerprint()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",,,train", ",,,test", "line 3: the identity '007' is in two splits"),
        ("identity", "name", "needs a header with the columns path and identity"),
        ("group", "Age", "'age' twice"),
        (",val", ",later", "line 4: the split 'later'"),
        (",val", ",", "line 4: the split ''"),
        (",7,", ",,", "line 4: the identity '' is empty"),
        ("b/1", "b/9", "line 4: the path 'b/9.png' is not a file"),
        ("b/1", "./a/1", "line 4: the path 'a/1.png' is listed twice"),
        ("3.5", "3,5", "line 2: more values than the header"),
        ("Süd", '"Süd', "line 4: .* quote"),
        (CLEAN, "path,identity\n", "no rows"),
        (CLEAN, "", "needs a header"),
    ],
)
def test_a_faulty_manifest_is_refused_by_line(manifest, old, new, message):
    with pytest.raises(InputError, match=message):
        load(manifest(CLEAN.replace(old, new)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_as_the_cause(manifest, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        load(manifest(CLEAN, encoding))


def test_a_folder_with_a_manifest_is_read_through_it(manifest):
    assert load(manifest(CLEAN).parent).names("identity") == ["007", "7"]


def test_the_fingerprint_follows_labels_and_images_but_not_the_place(manifest, tmp_path):
    before = load(manifest(CLEAN)).fingerprint()
    assert load(manifest(CLEAN.replace("40", "41"))).fingerprint() != before
    moved = manifest(CLEAN).parent.rename(tmp_path / "moved")
    assert load(moved).fingerprint() == before
    (moved / "a/1.png").write_bytes(b"other")
    assert load(moved).fingerprint() != before


def test_a_folder_of_people_passes_over_stray_files(make_images):
    root = make_images(["bo/2.PNG", "al/1.jpg", "al/._1.jpg", ".trash/x.png", "__MACOSX/al/1.jpg"])
    (root / "README").write_text("hello")
    index = load(root)
    assert index.layout == "folder of people"
    assert index.table[["path", "identity"]].to_numpy().tolist() == [["al/1.jpg", "al"], ["bo/2.PNG", "bo"]]


def test_a_folder_of_groups_keeps_namesakes_apart(make_images):
    index = load(make_images(["north/m.1/a.png", "south/m.1/a.png", "south/m.2/a.png"]))
    assert list(index.column("group")) == ["north", "south", "south"]
    assert index.counts()["people"] == 3
    assert "m.1" in index.notes[0]


def test_fgnet_names_give_person_and_age(make_images):
    index = load(make_images(["images/001A02.JPG", "images/001A43a.JPG", "images/012a00.jpg"]))
    assert index.table[["identity", "age"]].to_numpy().tolist() == [["001", 2], ["001", 43], ["012", 0]]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a/1.png", "a/2.png", "loose.png"], "loose.png does not fit"),
        (["001A02.JPG", "photo.jpg"], "photo.jpg does not fit"),
        (["a/b/c/1.png", "d/b/c/2.png"], "too many levels.*--layout"),
        (["a/.hidden.png"], "holds no images"),
        ([], "does not exist"),
    ],
)
def test_an_unknown_layout_is_refused(make_images, paths, message):
    with pytest.raises(InputError, match=message):
        load(make_images(paths))


def test_real_sets_have_their_published_sizes(real_data):
    lfw, fgnet = load(real_data / "lfw"), load(real_data / "fgnet/images")
    assert lfw.counts() == {"images": 13233, "people": 5749, "without_group": 6, "without_age": 13233}
    assert fgnet.counts() == {"images": 1002, "people": 82, "without_group": 1002, "without_age": 0}
    assert pd.Series(fgnet.column("age")).agg(["min", "max"]).tolist() == [0, 69]
