"""Follows a page of the manual as a reader would, and compares what its commands print with what it shows."""

import contextlib
import dataclasses
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[2]
# Training amplifies rounding, so another processor gives other numbers.
PAGES_THAT_TRAIN = ("docs/training.md", "docs/methods.md", "docs/papers.md")
ELLIPSIS = "..."

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
_FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
_NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?")
# Progress bars come and go with the machine's speed, and the current TensorFlow always mentions oneDNN.
_NOISE = re.compile(r"images/s|oneDNN|InitializeLog|^\s*$")


@dataclasses.dataclass
class Step:
    """`span` is where the `shown` lines stand in the page."""

    command: str
    shown: list[str]
    span: tuple[int, int]
    printed: list[str]


def pages():
    """The guides that have commands to run."""
    files = sorted(ROOT.glob("docs/*.md"))
    return [f"docs/{file.name}" for file in files if "```console" in file.read_text()]


def left_by_the_readme(shared_folder):
    """The folder in which every guide starts. One of the test processes makes it."""
    folder = shared_folder / "readme"
    with FileLock(shared_folder / "readme.lock"):
        if not (folder / "checked").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            check(Reader(folder).follow("README.md"))
            (folder / "checked").touch()
    return folder / "trial"


class Reader:
    """Someone at a shell in `folder`. A server that they start runs until `close`."""

    def __init__(self, folder):
        self.folder = folder
        self.server = None
        self._running = contextlib.ExitStack()

    def close(self):
        self._running.close()

    def follow(self, page):
        steps = []
        for block in _BLOCK.finditer((ROOT / page).read_text()):
            language, content = block.groups()
            if name := _FILE_NAME.match(content):
                (self.folder / name[1]).write_text(self._with_our_ports(content))
            if language != "console":
                continue
            for found in _COMMAND.finditer(content):
                span = (block.start(2) + found.start(2), block.start(2) + found.end(2))
                steps.append(Step(found[1], found[2].splitlines(), span, self.run(found[1])))
        return steps

    def run(self, command):
        """Returns the lines that the terminal would show."""
        if command.startswith("cd "):
            self.folder = (self.folder / command.removeprefix("cd ")).resolve(strict=True)
            return []
        if command.startswith("tffair serve "):
            self._serve(command)
            return []
        if command.startswith("kill %"):
            self.close()
            return []
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # With tcmalloc, debias's rounding depends on where its arrays lie, and its training amplifies that.
        usual = {"PATH": path, "LD_PRELOAD": "", "PYTHONUNBUFFERED": "1", "LC_ALL": "C.UTF-8"}
        done = subprocess.run(
            ["bash", "-c", self._with_our_ports(command)],
            cwd=self.folder,
            env={**os.environ, **usual},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        return [line.rstrip() for line in done.stdout.splitlines() if not _NOISE.search(line)]

    def _serve(self, command):
        """It takes free ports, since the page's own may be in use here."""
        from benchmarks.deploy.server_client import started

        flags = [word for word in shlex.split(command) if word.startswith("--")]
        self.server = self._running.enter_context(started(flags, self.folder / "server.log", self.folder))

    def _with_our_ports(self, program):
        if self.server is None:
            return program
        return program.replace(":8080", f":{self.server.port}").replace(":8081", f":{self.server.grpc_port}")


def _words(line):
    return _NUMBER.sub("#", line).split()


def _like(shown, printed):
    """The printed line, cut where the shown one is, if the two have the same words."""
    if shown.endswith(f" {ELLIPSIS}"):
        indent = printed[: len(printed) - len(printed.lstrip())]
        printed = indent + " ".join([*printed.split()[: len(shown.split()) - 1], ELLIPSIS])
    return printed if _words(shown) == _words(printed) else None


def as_printed(step):
    """The shown lines with the numbers that were printed. It fails if the words differ."""
    fault = f"$ {step.command}\nshows\n" + "\n".join([*step.shown, "but prints", *step.printed])
    rest = iter(step.printed)
    lines = []
    for shown in step.shown:
        if shown == ELLIPSIS:
            lines.append(shown)
            continue
        candidates = rest if lines[-1:] == [ELLIPSIS] else [next(rest, "")]
        line = next(filter(None, (_like(shown, printed) for printed in candidates)), None)
        assert line is not None, f"{fault}\nThis line is missing: {shown}"
        lines.append(line)
    assert lines[-1:] == [ELLIPSIS] or next(rest, None) is None, fault
    return lines


def _numbers(line):
    return [float(number.replace(",", "")) for number in _NUMBER.findall(line)]


def check(steps, with_numbers=True):
    for step in steps:
        for shown, printed in zip(step.shown, as_printed(step), strict=True):
            couples = zip(_numbers(shown), _numbers(printed), strict=True)
            are_close = all(math.isclose(*couple, rel_tol=0.1) for couple in couples)
            assert are_close or not with_numbers, f"$ {step.command}\nshows {shown}\nbut prints {printed}"
