import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tffair
from launch.__main__ import main as run_command
from tests.gallery.faces import enrol, firsts, people
from tests.inference.test_models_as_they_come import write_onnx
from tffair.errors import InputError
from tffair.gallery import current_threshold, galleries
from tffair.gallery.stores.registry import TableSettings, open_store

pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture(scope="module")
def run(planted, tmp_path_factory):
    table, vectors = planted()
    out = tmp_path_factory.mktemp("stores") / "run"
    tffair.debias(
        embeddings=vectors, data=table, out=out, fmr=0.01, metric="cosine", remedies="centre,cohort"
    )
    return out


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_store_gives_what_the_exact_search_of_a_file_gives(where, metric):
    labels, vectors, probes = people(400)
    probes = np.vstack([probes[:30], people(30, seed=1)[1]])
    assert enrol(where, labels, vectors, metric=metric) == 400
    exact = tffair.search(gallery=vectors, gallery_labels=labels, probes=probes, metric=metric)
    found = tffair.search(probes=probes, **where)
    assert firsts(found) == firsts(exact)
    assert firsts(found)[:30] == labels["identity"][:30].tolist()
    assert found["threshold"] == pytest.approx(exact["threshold"], rel=1e-5)
    np.testing.assert_allclose(found["candidates"]["score"], exact["candidates"]["score"], rtol=1e-5)


def test_it_keeps_the_encoders_vectors_and_rescores_them(where, run, planted):
    table, vectors = planted(seed=1)
    enrol(where, table[::4], vectors[::4], model=run, force=True)
    with open_store(where["gallery"], TableSettings(where.get("table"))) as store:
        np.testing.assert_array_equal(store.sample(1000).vectors, vectors[::4])
    found = tffair.search(model=run, force=True, probes=vectors[1], threshold=-99, **where)["candidates"]
    scores = tffair.load(run, force=True).rescore(vectors[1], vectors[::4])
    np.testing.assert_allclose(found["score"], np.sort(scores)[::-1][:5], rtol=1e-4)
    assert found["candidate"][0] == table["path"][0]


@pytest.mark.usefixtures("early_index")
def test_an_open_gallery_sees_enrolments_and_erasures_and_its_threshold_follows(where):
    labels, vectors, probes = people(2000)
    enrol(where, labels[:200], vectors[:200])
    searcher = tffair.load_gallery(**where)
    small = searcher.search(probes[[0, 1999]])
    assert firsts(small) == ["p00000-", ""]
    assert enrol(where, labels[:1990], vectors[:1990]) == 1790
    enrol(where, labels[1990:], vectors[1990:])
    assert tffair.erase(identity="p00000-", **where) == 1
    large = searcher.search(probes[[0, 1999]])
    assert firsts(large) == ["", "p01999-"]
    exact = tffair.load_gallery(vectors[1:], gallery_labels=labels[1:], metric="cosine")
    assert small["threshold"] < large["threshold"] == pytest.approx(exact.search(probes[0])["threshold"])
    assert firsts(searcher.search(probes[1:])) == labels["identity"][1:].tolist()
    searcher.close()


def test_a_threshold_from_a_sample_holds_for_the_whole_gallery_and_is_kept_until_it_changes(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(galleries, "_SAMPLE_FOR_THRESHOLDS", 600)
    where = {"gallery": tmp_path / "gallery"}
    labels, vectors, _ = people(6000)
    enrol(where, labels, vectors)
    impostors = people(3000, seed=1)[1]
    unit = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in (impostors, vectors)]
    threshold = tffair.load_gallery(**where).searcher.choice().threshold
    assert 0.0005 < np.mean((unit[0] @ unit[1].T).max(axis=1) >= threshold) <= 0.01

    kept = tffair.load_gallery(**where).searcher.choice()
    assert (kept.threshold, kept.origin.split()[0]) == (threshold, "earlier")
    assert tffair.load_gallery(**where, fpir=0.001).searcher.choice().threshold > threshold
    in_sample = labels["identity"].isin(tffair.load_gallery(**where).searcher.gallery.scored().identities)
    tffair.erase(identity=labels["identity"][~in_sample].iloc[0], **where)
    assert "earlier" in tffair.load_gallery(**where).searcher.choice().origin
    tffair.erase(identity=labels["identity"][in_sample].iloc[0], **where)
    assert "earlier" not in tffair.load_gallery(**where).searcher.choice().origin


def test_a_few_people_who_are_unlike_the_others_get_a_new_threshold(where, monkeypatch):
    monkeypatch.setattr(current_threshold, "_FEWEST_TO_CACHE", 1000)
    labels, vectors, _ = people(1500)
    enrol(where, labels, vectors)
    searcher = tffair.load_gallery(**where)
    before = searcher.search(vectors[0])["threshold"]
    newcomers, alike, _ = people(600, seed=1, prefix="n")
    alike += 1.5
    enrol(where, newcomers[:100], alike[:100])
    everyone = pd.concat([labels, newcomers[:100]])
    fresh = tffair.search(
        gallery=np.vstack([vectors, alike[:100]]),
        gallery_labels=everyone,
        probes=alike[100:],
        metric="cosine",
    )
    assert fresh["threshold"] > before + 0.02
    for found in (searcher.search(alike[100:]), tffair.search(probes=alike[100:], **where)):
        assert found["threshold"] == pytest.approx(fresh["threshold"], rel=1e-5)
        assert firsts(found) == firsts(fresh)


@pytest.mark.usefixtures("early_index")
@pytest.mark.parametrize("count", [250, 2000])
def test_erasing_leaves_no_byte_of_the_person_in_the_folder(tmp_path, count):
    folder = tmp_path / "gallery"
    labels, vectors, _ = people(count)
    enrol({"gallery": folder}, labels, vectors, metric="euclidean")
    (folder / ".partial-killed").write_bytes(vectors.tobytes())

    def traces(rows):
        content = b"".join(file.read_bytes() for file in folder.iterdir())
        marks = [mark for row in rows for mark in (labels["identity"][row].encode(), vectors[row].tobytes())]
        return sum(mark in content for mark in marks)

    gone = [0, 7, count - 1]
    assert traces(gone) == 6
    tffair.erase(gallery=folder, identity=labels["identity"][gone].tolist())
    assert (traces(gone), traces([1])) == (0, 2)

    # The index is the one that the others alone would make.
    import faiss

    saved = faiss.read_index(str(folder / "index.faiss"))
    before = faiss.serialize_index(saved)
    saved.reset()
    others = np.delete(np.arange(count), gone)
    saved.add_with_ids(vectors[others], others + 1)
    np.testing.assert_array_equal(before, faiss.serialize_index(saved))


def test_erasing_leaves_no_row_or_statistic_in_postgresql(postgres):
    import psycopg

    labels, vectors, _ = people(50)
    where = {"gallery": postgres, "table": "erasing"}
    enrol(where, labels.assign(identity=labels["identity"].mask(labels.index < 20, "ann")), vectors)
    with psycopg.connect(postgres, autocommit=True) as database:
        database.execute("ANALYZE erasing")
        assert tffair.erase(identity="ann", **where) == 20
        assert database.execute("SELECT count(*) FROM erasing WHERE identity = 'ann'").fetchone() == (0,)
        kept = database.execute("SELECT attname FROM pg_stats WHERE tablename = 'erasing'").fetchall()
        assert sorted(kept) == [("group",), ("id",)]
        indexes = database.execute("SELECT indexdef FROM pg_indexes WHERE tablename = 'erasing'").fetchall()
        assert sum("hnsw" in each for (each,) in indexes) == 1


def test_a_misspelt_name_erases_nobody(where):
    labels, vectors, _ = people(20)
    enrol(where, labels, vectors)
    with pytest.raises(InputError, match="nobody named 'P00002-', so nothing was erased"):
        tffair.erase(identity=["p00001-", "P00002-"], **where)
    assert enrol(where, labels, vectors) == 0


KILLED = """
import json, sys, numpy as np, tffair
import tffair.gallery.enrolment
tffair.gallery.enrolment._BATCH = 20
where = json.loads(sys.argv[3])
tffair.enrol(embeddings=sys.argv[1], data=sys.argv[2], metric="cosine", verbose=True, **where)
"""


def test_a_kill_during_enrolment_loses_nobody_who_was_confirmed(where, tmp_path):
    labels, vectors, probes = people(20_000)
    np.save(tmp_path / "all.npy", vectors)
    labels.to_csv(tmp_path / "all.csv", index=False)
    arguments = [tmp_path / "all.npy", tmp_path / "all.csv", json.dumps(where, default=str)]
    with subprocess.Popen(
        [sys.executable, "-c", KILLED, *arguments], stdout=subprocess.PIPE, text=True
    ) as child:
        lines = [child.stdout.readline() for _ in range(5)]
        child.kill()
        lines += child.stdout.readlines()
    assert child.returncode == -signal.SIGKILL
    confirmed = int(lines[-1].split()[3].replace(",", ""))
    assert 100 <= confirmed < len(labels)
    found = tffair.search(probes=probes[:confirmed], threshold=0.9, **where)
    assert firsts(found) == labels["identity"][:confirmed].tolist()
    assert enrol(where, labels[: confirmed + 100], vectors[: confirmed + 100]) in (80, 100)


@pytest.mark.usefixtures("early_index")
def test_the_misses_of_an_index_are_counted_by_group(tmp_path, capsys):
    labels, vectors, probes = people(2000)
    probes[1::2] += 0.6 * np.random.default_rng(1).normal(size=(1000, 24)).astype(np.float32)
    enrol({"gallery": tmp_path}, labels, vectors)
    flags = {"gallery": tmp_path, "probes": probes, "probes_labels": labels, "threshold": 0.7}
    found = tffair.search(**flags, breadth=1, check_index=True)
    table = found["index_misses"].set_index("group")

    exact = np.array(
        firsts(tffair.search(**flags | {"gallery": vectors}, gallery_labels=labels, metric="cosine"))
    )
    missed = pd.Series((exact != "") & (exact != firsts(found))).groupby(labels["group"]).sum()
    assert table["misses"].to_dict() == {"all": missed.sum(), **missed}
    assert table["matches"]["all"] == np.sum(exact != "")
    assert table["low"]["b"] > table["high"]["a"]
    assert f"b: {missed['b']} of" in capsys.readouterr().out
    assert tffair.search(**flags, check_index=True)["index_misses"]["misses"].sum() == 0


def test_another_encoders_vectors_are_refused(where, tmp_path):
    labels, vectors, _ = people(20)
    for digest in "ab":
        np.savez(tmp_path / digest, embedding=vectors, model_digest=[digest * 64])
    enrol(where, labels, tmp_path / "a.npz")
    with pytest.raises(InputError, match=r"the encoder b{12}, .* cannot be compared"):
        enrol(where, labels, tmp_path / "b.npz")
    with pytest.raises(InputError, match="cannot be compared"):
        tffair.search(probes=tmp_path / "b.npz", **where)
    with pytest.raises(InputError, match="24 dimensions for the cosine metric, and --embeddings has 12"):
        enrol(where, labels, vectors[:, :12])
    with pytest.raises(InputError, match="euclidean"):
        enrol(where, labels, vectors, metric="euclidean")


def test_the_commands_take_photographs(where, make_images, tmp_path, monkeypatch, capsys):
    folder = make_images(["ann/1.png", "ann/2.png", "bob/1.png", "new.png"], (48, 48))
    (folder / "new.png").rename(tmp_path / "new.png")
    store = [f"--{flag}={value}" for flag, value in where.items()]
    model = [f"--model={write_onnx(tmp_path / 'a.onnx')}", "--metric=cosine", "--aligned", *store]

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["tffair", *words])
        return run_command()

    assert command("enrol", *model, f"--data={folder}") == 0
    assert command("enrol", *model, f"--data={tmp_path / 'new.png'}") == 1
    assert "does not say who each face is" in capsys.readouterr().err
    assert command("enrol", *model, f"--data={tmp_path / 'new.png'}", "--identity=O'Neil, Zoë") == 0
    search = ["search", *model, f"--probes={tmp_path / 'new.png'}", "--threshold=0.9999", f"--out={tmp_path}"]
    assert command(*search) == 0
    assert pd.read_csv(tmp_path / "candidates.csv")["identity"].tolist() == ["O'Neil, Zoë"]
    assert command("erase", *store, "--identity=ann") == 0
    assert "Erased 2 faces. There are now 2 in" in capsys.readouterr().out


def test_what_is_not_a_gallery_is_refused_and_left_alone(tmp_path):
    labels, vectors, _ = people(20)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="is not a gallery that enrol made"):
        enrol({"gallery": tmp_path}, labels, vectors)
    with pytest.raises(InputError, match="Nobody is enrolled"):
        tffair.erase(gallery=tmp_path / "absent", identity="ann")
    with pytest.raises(InputError, match="--fetch does not apply"):
        tffair.search(gallery=vectors, probes=vectors, fetch=5)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("early_index")
def test_a_damaged_index_loses_nobody(tmp_path):
    labels, vectors, probes = people(400)
    enrol({"gallery": tmp_path}, labels, vectors)
    (tmp_path / "index.faiss").write_bytes(b"damaged")
    with pytest.raises(InputError, match="Delete it: no entry is lost"):
        tffair.search(gallery=tmp_path, probes=probes)
    (tmp_path / "index.faiss").unlink()
    assert firsts(tffair.search(gallery=tmp_path, probes=probes)) == labels["identity"].tolist()


def test_postgresql_errors_name_the_cause_and_never_the_password(postgres, capsys):
    import psycopg

    labels, vectors, _ = people(20)
    with psycopg.connect(postgres, autocommit=True) as database:
        database.execute("CREATE TABLE theirs (id int)")
    with pytest.raises(InputError, match="tffair did not make the table theirs"):
        enrol({"gallery": postgres, "table": "theirs"}, labels, vectors)
    with pytest.raises(InputError, match="--table takes a plain name"):
        enrol({"gallery": postgres, "table": "a; DROP TABLE theirs"}, labels, vectors)
    with_password = postgres.replace("tester@", "tester:secret@")
    for address in (
        with_password.replace("/postgres?", "/absent?"),
        with_password.replace("secret", "secret%zz"),
    ):
        with pytest.raises(InputError, match="--gallery") as error:
            tffair.search(gallery=address, probes=vectors)
        assert "secret" not in str(error.value)
    enrol({"gallery": with_password}, labels, vectors)
    assert "secret" not in "".join(capsys.readouterr())


def test_the_table_of_duplicates_has_its_columns_even_if_none_were_looked_for(tmp_path):
    labels, vectors, probes = people(20)
    enrol({"gallery": tmp_path}, labels, vectors)
    for gallery in ({"gallery": tmp_path}, {"gallery": vectors, "gallery_labels": labels}):
        found = tffair.search(**gallery, probes=probes, threshold=0.9, metric="cosine")["duplicates"]
        assert list(found) == ["entry_a", "entry_b", "identity_a", "identity_b", "score"]


@pytest.mark.parametrize("strangers", [None, people(200, seed=1)[1]])
def test_an_fpir_far_beyond_the_data_is_refused_with_the_lowest_that_it_supports(where, strangers):
    labels, vectors, probes = people(200)
    enrol(where, labels[["identity"]], vectors)
    for gallery in (where, {"gallery": vectors, "metric": "cosine"}):
        with pytest.raises(InputError, match=r"200 people\. The lowest .* is --fpir=0\.0081"):
            tffair.search(probes=probes, strangers=strangers, fpir=1e-5, **gallery)
        assert tffair.search(probes=probes, strangers=strangers, fpir=0.0081, **gallery)["warnings"] == []
