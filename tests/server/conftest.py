"""These tests need MLServer, which cannot live beside TensorFlow 2.15. `.ci/check-server` runs them."""

import re
import runpy
import shlex
import sys
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

from launch.__main__ import main

ROOT = Path(__file__).parents[2]
STEP = re.compile(r"^    ((?:tffair|python) [^\n]*)|^```python\n(.*?)```", re.M | re.S)


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory):
    """Follows the page, and leaves its server running. Gives the folder, the server and each output."""
    pytest.importorskip("tritonclient.grpc", reason="MLServer is not installed; run make server-test")
    from benchmarks.server_client import started

    folder, printed, names = tmp_path_factory.mktemp("tutorial"), [], {}
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(folder)
        patch.setenv("PYTHONPATH", str(ROOT))
        server = None
        for line, program in STEP.findall((ROOT / "docs/tutorial.md").read_text()):
            words = shlex.split(line)
            with redirect_stdout(StringIO()) as output:
                if program:
                    exec(program.replace(":8080", f":{server.port}"), names)
                elif words[0] == "python":
                    runpy.run_path(str(ROOT / words[1]), run_name="__main__")
                elif words[1] == "serve":
                    server = stack.enter_context(started(words[2:], folder / "server.log"))
                else:
                    patch.setattr(sys, "argv", words)
                    assert main() == 0, line
            printed.append(output.getvalue())
        yield folder, server, printed
