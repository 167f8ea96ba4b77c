import contextlib
import io
import json
from types import SimpleNamespace

import pytest

from tffair.commands.sweep_worker import work
from tffair.training.sweeps import processes


class _Worker(io.BytesIO):
    """Stands for a process, and is its own standard input. It does its task when it is first polled."""

    def __init__(self, *_, **__):
        super().__init__()
        self.stdin = self

    def poll(self):
        work(json.loads(self.getvalue()))
        return 0

    def communicate(self):
        pass

    kill = communicate


@pytest.fixture
def workers_in_this_process(monkeypatch):
    """A process of its own would take longer to import TensorFlow than a tiny run takes."""

    def run(_, input, **__):
        with contextlib.redirect_stdout(io.StringIO()):
            return SimpleNamespace(returncode=0, stdout=json.dumps(work(json.loads(input))))

    monkeypatch.setattr(processes, "subprocess", SimpleNamespace(Popen=_Worker, run=run, PIPE=None))
    monkeypatch.setattr(processes, "_POLL_SECONDS", 0)
