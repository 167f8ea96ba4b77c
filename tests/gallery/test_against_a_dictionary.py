"""Random sequences of enrolling, replacing, erasing, failing and reopening agree with a plain dictionary."""

import contextlib
import errno
import os
import shutil
import unicodedata
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.errors import InputError, TffairError
from tffair.gallery import enrolment
from tffair.gallery.stores import faiss_index, faiss_store
from tffair.gallery.stores.registry import TableSettings, open_store

NAMES = ["José Núñez", "Zoë O'Neil", "007", "7", "ann", "Ann", "김민준", "Marsh, Cleo", "=1+1", "100%"]
STEPS = 60
WIDTH = 32


class Gallery:
    """A store and its open searcher, beside a dictionary from (name, path) to the face."""

    def __init__(self, where, rng, server):
        self.where, self.rng, self.server = where, rng, server
        self.faces = {}
        self.gone = []
        self.searcher = None

    def spelled(self, name):
        form = self.rng.choice(["NFC", "NFD"])
        return unicodedata.normalize(form, name).replace(" ", self.rng.choice([" ", "\xa0", "  "]))

    def some(self, among, most):
        among = list(among)
        return [among[n] for n in self.rng.permutation(len(among))[: self.rng.integers(1, most + 1)]]

    def send(self, faces):
        """Returns the number of new entries."""
        table = pd.DataFrame(
            [(self.spelled(name), path) for name, path in faces], columns=["identity", "path"]
        )
        table["embedding"] = list(faces.values())
        return tffair.enrol(embeddings=table, metric="cosine", **self.where)

    def remember(self, faces):
        self.gone += [self.faces[key] for key in faces if key in self.faces]
        self.faces.update(faces)

    def new_faces(self):
        """Some replace the faces that are under their paths."""
        keys = [(name, f"{NAMES.index(name)}/{n}.jpg") for name in NAMES for n in range(4)]
        return {key: self.rng.normal(size=WIDTH).astype(np.float32) for key in self.some(keys, 8)}

    def enrol(self):
        faces = self.new_faces()
        assert self.send(faces) == len(faces)
        self.remember(faces)

    def enrol_again_as_unit_vectors(self):
        again = {key: self.faces[key] for key in self.some(self.faces, 6)}
        if again:
            assert (
                self.send({key: (face / np.linalg.norm(face)).round(4) for key, face in again.items()}) == 0
            )

    def relabel(self):
        for name, path in self.some(self.faces, 1):
            other = self.rng.choice([each for each in NAMES if each != name])
            if (other, path) not in self.faces:
                face = self.faces.pop((name, path))
                assert self.send({(other, path): face}) == 1
                self.faces[other, path] = face

    def forget(self, names):
        keys = [key for key in self.faces if key[0] in names]
        self.gone += [self.faces.pop(key) for key in keys]
        return len(keys)

    def erase(self):
        names = self.some(NAMES, 2)
        asked = [self.spelled(name) for name in names]
        if set(names) <= {name for name, _ in self.faces}:
            assert tffair.erase(identity=asked, **self.where) == self.forget(names)
        else:
            with pytest.raises(InputError, match="nothing was erased"):
                tffair.erase(identity=asked, **self.where)

    @contextlib.contextmanager
    def full_disk(self):
        """At one of the store's next writes. A limit on the size of files would hit the test's own too."""
        writes_left = self.rng.integers(3)

        def failing(original, is_write=lambda *arguments: True):
            def call(*arguments, **keywords):
                nonlocal writes_left
                if is_write(*arguments):
                    writes_left -= 1
                    if writes_left < 0:
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return original(*arguments, **keywords)

            return call

        def writes(_, statement, *values):
            return any(
                word in str(statement) for word in ("DELETE", "INSERT", "VACUUM", "CLUSTER", "CREATE INDEX")
            )

        if self.server is None:
            import sqlite3

            class Connection(sqlite3.Connection):
                execute = failing(sqlite3.Connection.execute, writes)
                executemany = failing(sqlite3.Connection.executemany, writes)

            connect = sqlite3.connect
            patches = [
                mock.patch("sqlite3.connect", lambda *a, **k: connect(*a, factory=Connection, **k)),
                mock.patch("os.fsync", failing(os.fsync)),
            ]
        else:
            from psycopg import Cursor

            names = ("execute", "executemany")
            patches = [mock.patch.object(Cursor, n, failing(getattr(Cursor, n), writes)) for n in names]
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            yield

    def erase_on_a_full_disk(self):
        for name, _ in self.some(self.faces, 1):
            try:
                with self.full_disk():
                    tffair.erase(identity=name, **self.where)
            except OSError:
                return
            except TffairError as error:
                assert "can no longer be found" in str(error)
            self.forget([name])

    def enrol_on_a_full_disk(self):
        if not self.faces:
            return
        faces = self.new_faces()
        with contextlib.suppress(OSError), self.full_disk():
            self.send(faces)
        stored = [face.tobytes() for face in self.stored().vectors]
        self.remember({key: face for key, face in faces.items() if face.tobytes() in stored})

    def rebuild(self):
        kept = {key: self.faces[key] for key in self.some(self.faces, 10)}
        if not kept:
            return
        if self.server is None:
            shutil.rmtree(self.where["gallery"])
        else:
            self.server.sql(f'DROP TABLE "{self.where["table"]}"')
        self.gone += [face for key, face in self.faces.items() if key not in kept]
        self.faces = kept
        assert self.send(kept) == len(kept)

    def reopen(self):
        if self.searcher is not None:
            self.searcher.close()
        self.searcher = None

    def stored(self):
        with open_store(self.where["gallery"], TableSettings(self.where.get("table"))) as store:
            return store.sample(1000)

    def check(self):
        if not self.faces:
            with pytest.raises(InputError, match=r"Nobody is enrolled|does not exist"):
                (self.searcher or tffair.load_gallery(**self.where)).search(np.arange(WIDTH))
            return
        assert len(self.stored().vectors) == len(self.faces)
        self.searcher = self.searcher or tffair.load_gallery(**self.where, threshold=0.99)
        probes = np.array([*self.faces.values(), *self.gone[-20:]])
        found = self.searcher.search(probes)["candidates"].dropna()
        names = [" ".join(unicodedata.normalize("NFKC", name).split()) for name in found["identity"]]
        assert list(zip(found["probe"], names, found["candidate"], strict=True)) == [
            (probe, *key) for probe, key in enumerate(self.faces)
        ]


@pytest.mark.parametrize("seed", range(3))
def test_a_store_agrees_with_a_dictionary(where, seed, request, monkeypatch):
    monkeypatch.setattr(faiss_store, "_MOST_UNSAVED", 4)
    monkeypatch.setattr(faiss_index, "_LARGEST_EXACT", 20 if seed == 2 else 1000)
    monkeypatch.setattr(enrolment, "_BATCH", 3)
    rng = np.random.default_rng(seed)
    gallery = Gallery(where, rng, request.getfixturevalue("server") if "table" in where else None)
    steps = [
        *[gallery.enrol] * 3,
        gallery.enrol_again_as_unit_vectors,
        gallery.relabel,
        gallery.erase,
        gallery.erase_on_a_full_disk,
        gallery.enrol_on_a_full_disk,
        gallery.rebuild,
        gallery.reopen,
    ]
    for step in rng.choice(steps, STEPS):
        step()
        gallery.check()
    gallery.reopen()
