"""Several threads search and change one open gallery, as a door's server does."""

import concurrent.futures
import threading

import pytest

import tffair
from tests.gallery.faces import enrol, firsts, people
from tffair.gallery.galleries import StoredGallery

each_index = pytest.mark.parametrize(
    ("where", "either_index"),
    [("faiss", "in memory"), ("pgvector", "in memory"), ("pgvector", "hnsw")],
    indirect=True,
)


@each_index
@pytest.mark.usefixtures("early_index", "either_index")
def test_each_thread_finds_whom_it_enrolled_and_not_whom_it_erased(where):
    labels, vectors, probes = people(320, width=64)
    names = labels["identity"].tolist()
    enrol(where, labels[:290], vectors[:290])
    has_ended = threading.Event()
    with tffair.load_gallery(**where) as gallery, concurrent.futures.ThreadPoolExecutor(7) as pool:

        def keep_searching(row):
            found = set()
            while not has_ended.wait(0.005):
                found.update(firsts(gallery.search(probes[row])))
            return found

        def come_and_go(row):
            assert gallery.enrol(names[row], vectors[row], labels["group"][row]) == 1
            assert firsts(gallery.search(probes[row])) == [names[row]]
            if row % 3 == 0:
                assert gallery.erase(names[row]) == 1
                assert firsts(gallery.search(probes[row])) != [names[row]]

        searches = pool.map(keep_searching, range(3))
        try:
            list(pool.map(come_and_go, range(290, 320)))
        finally:
            has_ended.set()
        assert list(searches) == [{name} for name in names[:3]]
        assert gallery.identities() == [name for row, name in enumerate(names) if row < 290 or row % 3]
        afresh = tffair.search(probes=probes[0], **where)["threshold"]
        assert gallery.search(probes[0])["threshold"] == pytest.approx(afresh, rel=1e-5)


@each_index
@pytest.mark.usefixtures("either_index")
def test_searches_run_side_by_side_and_an_enrolment_beside_them(where, monkeypatch):
    labels, vectors, probes = people(50)
    enrol(where, labels[:49], vectors[:49])
    all_inside = threading.Barrier(4, timeout=60)
    nearest = StoredGallery.nearest

    def meeting(*given):
        all_inside.wait()
        all_inside.wait()
        return nearest(*given)

    with (
        tffair.load_gallery(**where, threshold=0.9) as gallery,
        concurrent.futures.ThreadPoolExecutor(3) as pool,
    ):
        with monkeypatch.context() as patch:
            patch.setattr(StoredGallery, "nearest", meeting)
            results = pool.map(gallery.search, probes[[0, 1, 49]])
            all_inside.wait()
            gallery.enrol("late", vectors[49])
            all_inside.wait()
            # The threshold of those searches was not set for the newcomer.
            assert [firsts(each) for each in results] == [["p00000-"], ["p00001-"], [""]]
        assert firsts(gallery.search(probes[49])) == ["late"]


def test_threads_may_all_make_the_first_enrolment(where):
    labels, vectors, _ = people(6)
    with (
        tffair.load_gallery(**where, metric="cosine") as gallery,
        concurrent.futures.ThreadPoolExecutor(6) as pool,
    ):
        assert sum(pool.map(gallery.enrol, [*labels["identity"]] * 2, [*vectors] * 2)) == 6
        assert gallery.identities() == labels["identity"].tolist()


def test_threads_share_a_gallery_in_a_file():
    labels, vectors, probes = people(200)
    gallery = tffair.load_gallery(vectors, gallery_labels=labels, metric="cosine")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [firsts(each)[0] for each in pool.map(gallery.search, probes[:40])] == labels["identity"][
            :40
        ].tolist()
