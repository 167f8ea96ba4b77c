"""A folder's SQLite file keeps one copy of each entry, so that erasing need not write it anew."""

import contextlib
import json
import sqlite3
import zlib

import numpy as np
import pandas as pd
import pytest

import tffair
from tests.gallery.faces import enrol, firsts, people
from tffair.errors import InputError
from tffair.gallery.stores import sqlite_store
from tffair.gallery.stores.entry_keys import keys_of

FORMAT_1 = """
    CREATE TABLE earlier (
        id INTEGER PRIMARY KEY AUTOINCREMENT, identity TEXT NOT NULL, path TEXT NOT NULL,
        "group" TEXT NOT NULL, digest BLOB NOT NULL, embedding BLOB NOT NULL, UNIQUE (identity, digest)
    );
    INSERT INTO earlier SELECT * FROM entries;
    DROP TABLE entries;
    DROP TABLE keys;
    ALTER TABLE earlier RENAME TO entries;
    UPDATE about SET json = json_set(json, '$.format', 1);
"""


@contextlib.contextmanager
def database_in(folder):
    with contextlib.closing(sqlite3.connect(folder / "entries.sqlite")) as database, database:
        yield database


def format_of(folder):
    with database_in(folder) as database:
        return json.loads(database.execute("SELECT json FROM about").fetchone()[0])["format"]


def content_of(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


@pytest.mark.parametrize("width", [8, 128, 1200])
@pytest.mark.parametrize("was_format_1", [False, True])
def test_no_piece_of_anybody_outlasts_their_erasure(tmp_path, rng, width, was_format_1):
    """Rows are of uneven lengths, and at the greatest width they fill more than a page."""
    _, vectors, _ = people(300, width=width)
    marks = [rng.bytes(6).hex() for _ in vectors]
    labels = pd.DataFrame({"identity": [mark + "x" * rng.integers(150) for mark in marks]})
    labels["path"] = [f"{mark}.jpg" for mark in marks]
    enrol({"gallery": tmp_path}, labels[:200], vectors[:200], metric="euclidean")
    if was_format_1:
        with database_in(tmp_path) as database:
            database.executescript(FORMAT_1)

    def pieces(rows):
        content = content_of(tmp_path)
        ends = [vectors[row, start:][:2].tobytes() for row in rows for start in (0, width // 2, -2)]
        return sum(piece in content for piece in [*ends, *(marks[row].encode() for row in rows)])

    enrolled = list(rng.permutation(200))
    for start in range(200, 300, 10):
        enrol(
            {"gallery": tmp_path}, labels[start : start + 10], vectors[start : start + 10], metric="euclidean"
        )
        gone, enrolled = enrolled[:25], [*enrolled[25:], *range(start, start + 10)]
        assert pieces(gone) > 90
        assert tffair.erase(gallery=tmp_path, identity=labels["identity"][gone]) == 25
        assert pieces(gone) == 0
    assert tffair.load_gallery(tmp_path).identities() == sorted(labels["identity"][enrolled])


@pytest.mark.parametrize("width", [24, 1200])
def test_erasing_one_person_changes_a_few_pages(tmp_path, width):
    labels, vectors, _ = people(1000, width=width)
    enrol({"gallery": tmp_path}, labels, vectors)
    file = tmp_path / "entries.sqlite"
    before = np.fromfile(file, np.uint8).reshape(-1, 4096)
    tffair.erase(gallery=tmp_path, identity="p00003-")
    assert np.any(before != np.fromfile(file, np.uint8).reshape(-1, 4096), axis=1).sum() <= 5


def test_the_room_of_erased_entries_is_given_back_and_their_numbers_never_recur(tmp_path):
    labels, vectors, probes = people(1000, width=128)
    enrol({"gallery": tmp_path}, labels, vectors)
    file = tmp_path / "entries.sqlite"
    whole = file.stat().st_size
    tffair.erase(gallery=tmp_path, identity=labels["identity"][100:])
    assert file.stat().st_size < whole / 5
    enrol({"gallery": tmp_path}, labels[500:501], vectors[500:501])
    with tffair.load_gallery(tmp_path) as gallery:
        assert firsts(gallery.search(probes[[0, 500, 999]])) == ["p00000-", "p00500-", ""]
        assert gallery.searcher.gallery.numbers.tolist() == [*range(1, 101), 1001]


def test_format_1_is_searched_as_it_is_and_a_failed_upgrade_loses_nobody(tmp_path, monkeypatch):
    labels, vectors, probes = people(1100)
    names = labels["identity"].tolist()
    enrol({"gallery": tmp_path}, labels, vectors)
    with database_in(tmp_path) as database:
        database.executescript(FORMAT_1)
    before = content_of(tmp_path)
    with tffair.load_gallery(tmp_path) as gallery:
        assert (firsts(gallery.search(probes)), gallery.identities()) == (names, names)
        assert content_of(tmp_path) == before

        def full_disk(*_):
            raise sqlite3.OperationalError("database or disk is full")

        with monkeypatch.context() as patch, pytest.raises(InputError, match="disk is full"):
            patch.setattr(sqlite_store, "keys_of", full_disk)
            gallery.erase(names[0])
        assert (format_of(tmp_path), firsts(gallery.search(probes))) == (1, names)
        assert gallery.erase(names[0]) == 1
        assert (format_of(tmp_path), firsts(gallery.search(probes))) == (2, ["", *names[1:]])
    assert enrol({"gallery": tmp_path}, labels, vectors) == 1


def test_a_row_that_another_program_deleted_is_gone_and_its_bytes_follow_at_the_next_erasure(tmp_path):
    labels, vectors, probes = people(50)
    enrol({"gallery": tmp_path}, labels, vectors)
    with database_in(tmp_path) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute("DELETE FROM entries WHERE identity = 'p00049-'")
    assert firsts(tffair.search(gallery=tmp_path, probes=probes[48:], threshold=0.9)) == ["p00048-", ""]
    assert b"p00049-" in content_of(tmp_path)
    tffair.erase(gallery=tmp_path, identity="p00000-")
    assert b"p00049-" not in content_of(tmp_path)


def test_the_keys_are_those_that_stored_folders_have():
    """If they change, erase misses the people of every such folder."""
    keys = keys_of(["Staff/ Zo\u00eb O\u2019Neil-7.0"], [b"12345678"], ["/photos/./a/1.jpg"])
    assert keys.tolist() == [tuple(zlib.crc32(each) | 1 for each in (b"zoeoneil7", b"12345678", b"a/1.jpg"))]
