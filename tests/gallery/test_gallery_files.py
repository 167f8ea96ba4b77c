"""Galleries as other programs and spreadsheets save them name the right people, or are asked about."""

import json

import numpy as np
import pandas as pd
import pytest

import tffair
from tests.gallery.faces import firsts, people
from tffair.errors import InputError

faiss = pytest.importorskip("faiss")
pytestmark = pytest.mark.usefixtures("without_pages")

_, VECTORS, PROBES = people(12)
NAMES = [name for name in ("Ada Quill", "José Núñez", "007", "Marsh, Cleo", "7", "Nat") for _ in range(2)]
LISTS = VECTORS.tolist()
ROWS = list(enumerate(zip(NAMES, LISTS, strict=True), start=1))
BY_NAME = {name: LISTS[n : n + 2] for n, name in list(enumerate(NAMES))[::2]}


def found_by_every_command(file, tmp_path, labels=None, **flags):
    """The people whom the probes find in the file itself, if they find the same in a store."""
    store = tmp_path / "store"
    tffair.enrol(embeddings=file, data=labels, gallery=store, metric="cosine", **flags)
    searching = {"probes": PROBES, "threshold": 0.9, "metric": "cosine"}
    found = firsts(tffair.search(gallery=file, gallery_labels=labels, **searching, **flags))
    assert firsts(tffair.search(gallery=store, **searching)) == found
    return found


def require_asked(file, tmp_path, question, labels=None):
    with pytest.raises(InputError, match=question):
        tffair.enrol(embeddings=file, data=labels, gallery=tmp_path / "store", metric="cosine")
    with pytest.raises(InputError, match=question):
        tffair.search(gallery=file, gallery_labels=labels, probes=PROBES, metric="cosine")
    assert not (tmp_path / "store").exists()


def typed_array(vector):
    return {str(n): number for n, number in enumerate(vector)}


MATCHER = [{"label": name, "descriptors": own} for name, own in BY_NAME.items()]
POINTS = [{"id": n, "payload": {"name": name}, "vector": vector} for n, (name, vector) in ROWS]
JSON = {
    "by name": BY_NAME,
    "by name, in records": {name: [{"embedding": each} for each in own] for name, own in BY_NAME.items()},
    "by name, with several": {name: {"encodings": own, "visits": 2} for name, own in BY_NAME.items()},
    "face-api": [*MATCHER, {"label": "Not Yet", "descriptors": []}],
    "face-api's matcher": {"distanceThreshold": 0.6, "labeledDescriptors": MATCHER},
    "typed arrays": [
        {**each, "descriptors": list(map(typed_array, each["descriptors"]))} for each in MATCHER
    ],
    "Qdrant's points": POINTS,
    "Qdrant's reply": {"result": {"points": POINTS, "next_page_offset": None}, "status": "ok"},
    "Chroma": {
        "ids": [f"id{n}" for n, _ in ROWS],
        "embeddings": LISTS,
        "metadatas": [{"name": name} for name in NAMES],
        "documents": None,
    },
    "columns": {"encodings": LISTS, "names": NAMES},
    "pandas": json.loads(pd.DataFrame({"name": NAMES, "embedding": LISTS}).to_json()),
}


@pytest.mark.parametrize("form", JSON)
def test_json(form, tmp_path):
    (tmp_path / "g.json").write_text(json.dumps(JSON[form]))
    assert found_by_every_command(tmp_path / "g.json", tmp_path) == NAMES
    assert tffair.evaluate(embeddings=tmp_path / "g.json", fmr=0.1)["data"]["people"] == 6


def cells(**columns):
    return pd.DataFrame({**columns, "embedding": list(map(json.dumps, LISTS))})


def wide(**columns):
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(VECTORS).add_prefix("e")], axis=1)


SAVERS = {
    "commas": lambda table, file: table.to_csv(file, index=False),
    "with its index": lambda table, file: table.to_csv(file),
    "a German spreadsheet": lambda table, file: table.rename(columns=str.upper).to_csv(
        file, index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "a title and gaps": lambda table, file: file.write_text(
        "Enrolled staff\n\n" + table.to_csv(index=False, sep="\t").replace("\n", "\n\n")
    ),
    "xlsx": lambda table, file: table.to_excel(file, index=False),
    "parquet": lambda table, file: table.to_parquet(file),
}


@pytest.mark.parametrize("shape", [cells, wide])
@pytest.mark.parametrize("saver", SAVERS)
def test_tables(shape, saver, tmp_path):
    file = tmp_path / f"g.{saver if saver in ('xlsx', 'parquet') else 'csv'}"
    SAVERS[saver](shape(id=range(1, 13), name=NAMES, group=list("aabbaabbaabb")), file)
    assert found_by_every_command(file, tmp_path) == NAMES
    assert tffair.load_gallery(tmp_path / "store").searcher.gallery.scored().groups.tolist() == list(
        "aabbaabbaabb"
    )


@pytest.mark.parametrize("shape", [cells, wide])
@pytest.mark.parametrize(
    "others",
    [
        {"id": range(1, 13)},
        {"id": range(1, 13), "name": ["front", "side"] * 6},
        {"name": ["John Smith"] * 4 + NAMES[4:]},
        {"label": np.repeat(range(6), 2)},
    ],
)
def test_a_persons_column_that_has_rivals_is_asked_for(shape, others, tmp_path):
    users = [str(n) for n in np.repeat(range(1, 7), 2)]
    shape(**others, user_id=users).to_csv(tmp_path / "g.csv", index=False)
    require_asked(tmp_path / "g.csv", tmp_path, "--columns=identity:user_id")
    assert found_by_every_command(tmp_path / "g.csv", tmp_path, columns="identity:user_id") == users
    assert tffair.erase(gallery=tmp_path / "store", identity="3") == 2


def test_a_rows_id_is_no_identity(tmp_path):
    cells(id=range(101, 113)).to_csv(tmp_path / "g.csv", index=False)
    with pytest.raises(InputError, match="--columns=identity:id"):
        tffair.enrol(embeddings=tmp_path / "g.csv", gallery=tmp_path / "store")
    found = tffair.search(gallery=tmp_path / "g.csv", probes=PROBES[2], threshold=0.9, metric="cosine")
    assert found["candidates"].drop(columns="score").to_dict("records") == [
        {"probe": 0, "rank": 1, "candidate": "103"}
    ]


def write_index(file, kind, ids):
    index = faiss.index_factory(VECTORS.shape[1], kind)
    index.train(people(300, seed=1)[1])
    index.add_with_ids(VECTORS, np.asarray(ids, np.int64))
    faiss.write_index(index, str(file))
    return file


KINDS = ["IDMap,Flat", "IDMap2,Flat", "IDMap,HNSW8", "IVF2,Flat", "IVF2,SQfp16", "IDMap,IVF2,Flat"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_index_with_rising_ids_has_its_people_in_their_order(kind, tmp_path):
    file = write_index(tmp_path / "g.index", kind, range(1, 13))
    assert found_by_every_command(file, tmp_path, pd.DataFrame({"identity": NAMES})) == NAMES


@pytest.mark.parametrize("kind", KINDS)
def test_an_index_with_other_ids_is_matched_by_them(kind, tmp_path):
    ids = np.random.default_rng(0).permutation(12)
    file = write_index(tmp_path / "g.index", kind, ids)
    labels = pd.DataFrame({"identity": NAMES})
    require_asked(file, tmp_path, "faiss_id", labels)
    labels = labels.assign(faiss_id=ids, id=range(12)).sample(frac=1, random_state=0)
    assert found_by_every_command(file, tmp_path, labels) == NAMES
    found = tffair.search(gallery=file, probes=PROBES, threshold=0.9, metric="cosine")
    assert found["candidates"]["candidate"].tolist() == ids.tolist()


def test_ids_that_recur_are_people(tmp_path):
    ids = np.repeat([40, 10, 30, 20, 60, 50], 2)
    file = write_index(tmp_path / "g.index", "IDMap,Flat", ids)
    assert found_by_every_command(file, tmp_path) == ids.astype(str).tolist()


@pytest.mark.parametrize("kind", ["IDMap,PQ4x4", "PCA8,IVF2,Flat", "IDMap,LSH"])
def test_an_index_that_has_lost_its_vectors_is_refused(kind, tmp_path):
    require_asked(write_index(tmp_path / "g.index", kind, range(12)), tmp_path, "does not keep its vectors")


def test_a_name_in_two_forms_is_one_person_to_every_command(tmp_path):
    names = [*NAMES[:3], "Jose\u0301\xa0Nu\u0301n\u0303ez", *NAMES[4:]]
    cells(identity=names).to_csv(tmp_path / "g.csv", index=False)
    assert found_by_every_command(tmp_path / "g.csv", tmp_path) == NAMES
    assert tffair.evaluate(embeddings=tmp_path / "g.csv", fmr=0.1)["data"]["people"] == 6
    first, second = np.triu_indices(12, 1)
    scores = pd.DataFrame({"identity_a": np.take(names, first), "identity_b": np.take(names, second)})
    scores["score"] = np.sum(VECTORS[first] * VECTORS[second], axis=1)
    assert tffair.evaluate(scores=scores, fmr=0.1)["data"]["people"] == 6


@pytest.mark.parametrize("command", [tffair.evaluate, tffair.debias, tffair.train])
def test_unknown_people_are_not_one_person_to_any_command(command, tmp_path):
    np.save(tmp_path / "e.npy", VECTORS)
    pd.DataFrame({"identity": ["Unknown"] * 4 + NAMES[4:]}).to_csv(tmp_path / "g.csv", index=False)
    with pytest.raises(InputError, match="4 of the faces have the identity 'Unknown'"):
        command(embeddings=str(tmp_path / "e.npy"), data=str(tmp_path / "g.csv"), out=tmp_path / "out")


def test_the_first_row_is_never_lost(tmp_path):
    table = cells(name=["Ada\nQuill", *NAMES[1:]])
    table.to_csv(tmp_path / "g.csv", index=False)
    assert found_by_every_command(tmp_path / "g.csv", tmp_path) == ["Ada\nQuill"] * 2 + NAMES[2:]
    table = cells(name=NAMES)
    table.loc[0, "embedding"] = ""
    table.to_csv(tmp_path / "gap.csv", index=False)
    require_asked(tmp_path / "gap.csv", tmp_path / "other", "row 0 is NaN")


@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        ({"Full Name": NAMES, "label": ["staff", "guest"] * 6}, "--columns=identity:full name"),
        ({"employee_id": list("aabbccddeeff"), "name": ["Ann"] * 4 + NAMES[4:]}, "identity:employee_id"),
        ({"badge": list("aabbccddeeff"), "name": ["Ann"] * 4 + NAMES[4:]}, "identity:badge"),
        ({"first_name": NAMES, "last_name": ["Lee"] * 12}, "Add a column identity"),
        ({"Vorname": NAMES, "Name": ["Meier"] * 4 + NAMES[4:]}, "Add a column identity"),
    ],
)
def test_the_advice_names_no_column_that_would_join_two_people(columns, advice, tmp_path):
    cells(**columns).to_csv(tmp_path / "g.csv", index=False)
    require_asked(tmp_path / "g.csv", tmp_path, advice)


def test_a_name_that_json_has_twice_loses_nobody(tmp_path):
    (tmp_path / "g.json").write_text(f'{{"Ann": {LISTS[0]}, "Ann": {LISTS[2]}}}')
    require_asked(tmp_path / "g.json", tmp_path, "the name 'Ann' twice")


def test_a_table_that_numbers_the_vectors_in_another_order_is_not_matched_by_place(tmp_path):
    labels = pd.DataFrame({"row": range(12), "name": NAMES}).sample(frac=1, random_state=0)
    np.save(tmp_path / "g.npy", VECTORS)
    require_asked(tmp_path / "g.npy", tmp_path, "add --columns=identity:name", labels)
    labels = labels.rename(columns={"name": "identity"})
    require_asked(tmp_path / "g.npy", tmp_path, "sort the table by it", labels)
    file = write_index(tmp_path / "g.index", "IDMap,Flat", range(12))
    assert found_by_every_command(file, tmp_path, labels) == NAMES
