"""These tests need MLServer, which cannot live beside TensorFlow 2.15. `.ci/check-server` runs them."""

import contextlib

import pytest

import tffair  # noqa: F401  It turns off the libraries' telemetry before any test imports them.
from tests.manual import transcripts


@pytest.fixture(scope="session")
def guide(tmp_path_factory):
    """Follows the README and the server's guide, and leaves its server running."""
    pytest.importorskip("tritonclient.grpc", reason="MLServer is not installed; run make server-test")
    with contextlib.closing(transcripts.Reader(tmp_path_factory.mktemp("guide"))) as reader:
        transcripts.check(reader.follow("README.md"))
        transcripts.check(reader.follow(transcripts.SERVERS_PAGE))
        yield reader
