import pickle
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tffair
from tffair import InputError
from tffair.data.readers.image_sets import containers
from tffair.data.readers.image_sets.containers import RecordFile
from tffair.data.readers.pairs.pair_lists import read_pairs
from tffair.data.readers.sources import ReadSettings, load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.images import decoding

MAGIC = bytes.fromhex("0a23d7ce")


def record(label, image=b""):
    labels = [] if np.isscalar(label) else label
    payload = struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0 if labels else label, 0, 0, *labels) + image
    pieces = [b""]
    for start in range(0, len(payload), 4):
        word = payload[start : start + 4]
        pieces[-1:] = [pieces[-1], b""] if word == MAGIC else [pieces[-1] + word]
    parts = [0] if len(pieces) == 1 else [1, *[2] * (len(pieces) - 2), 3]
    return b"".join(
        MAGIC + struct.pack("<I", part << 29 | len(piece)) + piece + bytes(-len(piece) % 4)
        for part, piece in zip(parts, pieces, strict=True)
    )


def write(folder, records):
    offsets = np.cumsum([0, *map(len, records.values())])
    (folder / "train.idx").write_text(
        "".join(f"{k}\t{at}\r\n" for k, at in zip(records, offsets, strict=False))
    )
    (folder / "train.rec").write_bytes(b"".join(records.values()))
    return folder / "train.rec"


def load(path, **flags):
    return load_index(path, SyntheticSettings(), reading=ReadSettings(**flags))


def test_worked_frames_are_read(tmp_path):
    image = bytes.fromhex(
        "0a23d7ce1d000000 00000000 00004040 0100000000000000 0000000000000000 6162636465000000"
    )
    ranges = bytes.fromhex("0a23d7ce20000000 02000000 00000000" + "00" * 16 + "00008040 0000c040")
    index = load(write(tmp_path, {1: image, 0: ranges}).parent)
    assert index.table[["path", "identity"]].to_numpy().tolist() == [["train.rec#1", "3"]]
    assert decoding.stored(index.files()[0]) == b"abcde"


@given(
    st.lists(
        st.lists(st.sampled_from([MAGIC, b"x", b"four"]), min_size=1, max_size=9), min_size=1, max_size=4
    )
)
def test_flat_records_with_label_arrays_survive_any_splitting(tmp_path_factory, images):
    images = [b"".join(parts) for parts in images]
    labelled = {
        key: record([key + 5, 1] if key % 2 == 0 else key + 5, image) for key, image in enumerate(images)
    }
    records = RecordFile(write(tmp_path_factory.mktemp("records"), labelled))
    assert records.identities().to_dict() == {key: key + 5 for key in labelled}
    assert [records.image(key) for key in labelled] == images


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (record(1, b"image")[:-8], "no whole record at byte 36"),
        (b"\0" + record(1, b"image"), "no whole record at byte 36"),
        (MAGIC + struct.pack("<I", 2**28), "over 64 MB, the limit"),
        (record(0.5, b"image"), "record 1: the label 0.5"),
    ],
)
def test_damaged_records_are_named(tmp_path, second, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, {0: record(0, b"four"), 1: second}))


def test_a_missing_or_foreign_idx_is_named(tmp_path):
    path = write(tmp_path, {0: record(0, b"four")})
    (tmp_path / "train.idx").write_text("0\tzero\n")
    with pytest.raises(InputError, match="its key, and its offset"):
        load(path)
    (tmp_path / "train.idx").unlink()
    with pytest.raises(InputError, match="needs its index"):
        load(path)


def test_groups_come_from_a_lst_or_a_side_table(tmp_path):
    path = write(tmp_path, {key: record(key // 2, b"four") for key in range(6)})
    (tmp_path / "im2rec.lst").write_text("0\t0.000000\ta/1.jpg\n")
    assert load(path).names("group") == []
    (tmp_path / "races.lst").write_text("a b/1.jpg\t0\t3\r\na b/2.jpg\t0\t3\r\n\r\nb/1.jpg\t2\t1\r\n")
    assert list(load(path).column("group")) == ["3", "3", "", "", "1", "1"]
    (side := tmp_path / "people.csv").write_text("People\nID;Race;Age\n2;NA;3,5\n1;x;\n")
    index = load(path, labels=side, columns="identity:id,group:race")
    assert (list(index.column("group")), index.column("age")[-1]) == (["", "", "x", "x", "NA", "NA"], 3.5)
    assert "no row for 2 of the images" in index.notes[0]
    for text, message in {
        "identity,group\n1,a\n1,b\n": "line 3: the identity '1' is listed twice",
        "identity,group\n001,a\n": "no row for the identity '0'",
        "identity,group\n1,a\n,b\n": "line 3: the identity '' is empty",
        "identity,split\n1,test\n": "all of it to give a split",
    }.items():
        side.write_text(text)
        with pytest.raises(InputError, match=message):
            load(path, labels=side)


def test_a_side_table_keeps_the_labels_of_the_images_that_it_does_not_list(tmp_path, make_images):
    data = make_images(["a.png", "b.png", "c.png"]) / "labels.csv"
    data.write_text("path,identity,group,age\na.png,a,x,30\nb.png,b,y,\nc.png,c,,\n")
    (side := tmp_path / "more.csv").write_text("path,group,age\nb.png,z,40\nc.png,x,50\n")
    index = load(data, labels=side)
    assert list(index.column("group")) == ["x", "z", "x"]
    assert list(index.column("age")) == [30, 40, 50]

    side.write_text("path,group\nb.png,female\nc.png,male\n")
    index = load(data, labels=side)
    assert list(index.column("group")) == ["", "female", "male"]
    assert "Its group has other values than the data's own, and replaces that" in index.notes[0]


@pytest.mark.parametrize("typed", ["Zo\u00eb K", "Zoe\u0308\xa0K"])
def test_a_side_table_matches_names_that_look_alike(tmp_path, make_images, typed):
    folder = make_images(["Zoe\u0308 K/1.png", "b/1.png"])
    (side := tmp_path / "people.csv").write_text(f"identity,group\n{typed},x\nb,y\n", "utf-8")
    assert load(folder, labels=side).person_groups().to_dict() == {"Zoe\u0308 K": "x", "b": "y"}


IMAGES = [bytes([n, 255, 0]) for n in range(20)]
FLAGS = [True, False] * 5


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "pack",
    [
        (IMAGES, FLAGS),
        [[np.frombuffer(each, np.uint8).copy() for each in IMAGES], np.array(FLAGS)],
        ([np.array(list(each), np.uint8)[:, None] for each in IMAGES], list(np.array(FLAGS))),
        ([bytearray(each) for each in IMAGES], np.array(FLAGS, int)),
    ],
)
def test_packs_in_every_form_give_the_same_pairs(tmp_path, pack, protocol):
    (tmp_path / "a.bin").write_bytes(pickle.dumps(pack, protocol))
    pairs = read_pairs(tmp_path / "a.bin", None)
    assert [decoding.stored(file) for file in pairs.images.files()] == IMAGES
    people = pairs.images.column("identity")
    assert list(pairs.same) == FLAGS == list(people[pairs.first] == people[pairs.second])


def test_a_pack_runs_nothing(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "a.bin").write_bytes(pickle.dumps(([Touch()], [True])))
    with pytest.raises(InputError, match=r"asks to run _?io\.open"):
        read_pairs(tmp_path / "a.bin", None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps((IMAGES, FLAGS))[:-30], "not a whole verification pack"),
        (pickle.dumps((IMAGES[1:], FLAGS)), "19 images for 10 pairs"),
        (pickle.dumps(([10**12] * 20, FLAGS)), "must hold images and flags"),
        (pickle.dumps((np.array(IMAGES, object), FLAGS)), "array of the type 'O8'"),
        (bytes(2001), "the limit for a pack"),
    ],
)
def test_other_pickles_are_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(containers, "_MOST_PACK_BYTES", 2000)
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path / "a.bin", None)


def test_the_fields_own_files_give_their_source_images_embeddings(real_data, dal_run):
    folder = real_data / "formats"
    sources = pd.read_csv(folder / "recordio_sources.csv")
    assert list(load(folder / "recordio").column("identity")) == list(sources["label"].astype(str))
    listed = read_pairs(folder / "lfw60_pairs.txt", load(real_data / "lfw"))
    files = np.array(listed.images.files())[np.c_[listed.first, listed.second].ravel()]
    assert list(read_pairs(folder / "lfw60_py2.bin", None).same) == list(listed.same)
    served = tffair.load(dal_run, align=False)
    for name, originals in {
        "recordio": [str(real_data / s) for s in sources["source"]],
        "lfw60_py2.bin": files,
    }.items():
        found = served.embed(load(folder / name).files())["embedding"]
        assert (found == served.embed(list(originals))["embedding"]).all()


@pytest.mark.slow
def test_a_recordio_set_trains_and_is_scored_on_a_pack(tiny, make_images, tmp_path):
    folder = make_images([f"{n}.jpg" for n in range(48)])
    images = [(folder / f"{n}.jpg").read_bytes() for n in range(48)]
    data = write(tmp_path, {key: record(key // 4, image) for key, image in enumerate(images)})
    (pack := tmp_path / "a.bin").write_bytes(pickle.dumps((images[:20], FLAGS)))
    report = tffair.train(out=tmp_path / "run", data=data, pairs=pack, **{**tiny, "epochs": 1})
    assert (report["pairs"]["count"], report["intervals"]["allow_for_shared_people"]) == (10, False)
    assert "cannot check that they are not trained on" in " ".join(report["notes"])
    alone = tffair.evaluate(model=tmp_path / "run", pairs=pack, out=tmp_path / "audit")
    assert (alone["pairs"], alone["data"]["pairs"]) == (report["pairs"], 10)
    with pytest.raises(InputError, match="Give it as --pairs"):
        tffair.train(out=tmp_path / "other", data=pack)


def test_a_list_one_level_up_gives_the_groups_if_it_names_the_same_people(tmp_path):
    (folder := tmp_path / "records").mkdir()
    write(folder, {0: record(0, b"x"), 1: record(1, b"x")})
    for people, groups in (((0, 1), ["2", "3"]), ((0, 7), [])):
        (tmp_path / "a.lst").write_text("".join(f"x/{n}.jpg {p} {n + 2}\n" for n, p in enumerate(people)))
        assert load(folder).names("group") == groups
        assert load(folder, labels="").names("group") == []
