import json
import re
import runpy
import shlex
import sys

import pytest

from launch.__main__ import main
from tests.harness import ROOT
from tffair.reporting.findings import percent


@pytest.mark.slow
def test_the_tutorials_commands_do_what_it_says(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    printed = []
    for line in re.findall(r"^    ((?:tffair|python) .*)", page, re.M):
        words = shlex.split(line)
        if words[0] == "python":
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
            continue
        monkeypatch.setattr(sys, "argv", words)
        assert main() == 0, line
        printed.append(capsys.readouterr().out)
    _, audit, debias, verify, _, gate = printed
    assert "This gap exceeds the noise" in audit
    assert re.match("The gap in FMR is (closed|narrower)", debias)
    assert verify.endswith("Decision: match\n")
    point = json.loads((tmp_path / "runs/fair/report.json").read_text())["operating_points"][0]
    assert re.search(rf"all pairs +{percent(point['fmr'])} +{percent(point['fnmr'])}", gate)

    (program,) = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(program, {})
    assert capsys.readouterr().out == "[ True False]\n"
