import uuid

import pytest

from tests.gallery.postgres import running_server
from tffair.gallery.stores import faiss_index, faiss_store


@pytest.fixture(scope="session")
def server():
    with running_server() as running:
        yield running


@pytest.fixture
def postgres(server):
    return server.address()


@pytest.fixture(params=["faiss", "pgvector"])
def where(request, tmp_path):
    """The flags that name a new gallery."""
    if request.param == "faiss":
        return {"gallery": tmp_path / "gallery"}
    return {"gallery": request.getfixturevalue("postgres"), "table": f"Of_{uuid.uuid4().hex}"}


@pytest.fixture
def early_index(monkeypatch):
    monkeypatch.setattr(faiss_index, "_LARGEST_EXACT", 300)
    monkeypatch.setattr(faiss_store, "_MOST_UNSAVED", 100)


@pytest.fixture(params=["in memory", "hnsw"])
def either_index(request, monkeypatch):
    """The one through which an open gallery searches PostgreSQL."""
    if request.param == "hnsw":
        monkeypatch.setattr("tffair.gallery.stores.postgres_store._MOST_IN_MEMORY", 0)
