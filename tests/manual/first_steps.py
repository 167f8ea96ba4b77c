"""Runs the README's first steps as they are written, in the current folder, and checks their types.

It is run by the Python of a clean install, as `first_steps.py README.md DATA`. Real faces from DATA stand for
the user's photographs. MobileFaceNet stands for SFace in the cache, so that nothing is downloaded.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper
from PIL import Image, ImageOps

from tffair import storage
from tffair.images.default_detector import YUNET
from tffair.inference.named_models import PUBLISHED

MOST_LINES = 5
PEOPLE = 100


def fill_the_cache(data):
    """SFace takes grey levels, so its stand-in scales them first."""
    storage.cache_folder().mkdir(parents=True, exist_ok=True)
    shutil.copyfile(data / "encoders/yunet_2023mar.onnx", storage.cache_folder() / YUNET.name)
    model = onnx.load(data / "encoders/mobilefacenet.onnx")
    graph = model.graph
    scaled = graph.input[0].name
    graph.input[0].name = "grey_levels"
    graph.initializer.append(numpy_helper.from_array(np.float32(127.5), "middle_grey"))
    graph.node.insert(0, helper.make_node("Div", ["centred", "middle_grey"], [scaled]))
    graph.node.insert(0, helper.make_node("Sub", ["grey_levels", "middle_grey"], ["centred"]))
    onnx.save(model, storage.cache_folder() / PUBLISHED["sface"].file.name)


def take_photographs(data):
    """A flat folder without labels, and two photographs of somebody who is not in it."""
    labels = pd.read_csv(data / "lfw/labels.csv")
    several = labels[labels.groupby("identity")["path"].transform("size") > 1]
    paths = several.groupby("identity").head(2).sort_values("identity", kind="stable")["path"]
    Path("photos").mkdir()
    names = ["a.jpg", "b.jpg", *(f"photos/{number}.jpg" for number in range(2 * PEOPLE))]
    for name, path in zip(names, paths, strict=False):
        ImageOps.expand(Image.open(data / "lfw" / path), 40, "grey").save(name, quality=95)


def output_of(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


def main(readme, data):
    opening = Path(readme).read_text().partition("## Try it")[0]
    (commands,) = re.findall(r"```sh\n(.*?)```", opening, re.S)
    programs = re.findall(r"```python\n(.*?)```", opening, re.S)
    assert len(commands.splitlines()) == 2
    assert all(len(program.splitlines()) <= MOST_LINES for program in programs)
    fill_the_cache(Path(data))
    take_photographs(Path(data))

    assert "Decision: match" in output_of("bash", "-ec", commands).stdout
    files = [f"step_{number}.py" for number in range(len(programs))]
    printed = []
    for file, program in zip(files, programs, strict=True):
        Path(file).write_text(program)
        done = output_of(sys.executable, file)
        assert done.stderr == "", done.stderr
        printed.append(done.stdout)
    comparing, searching, calibrating = printed
    assert json.loads(comparing)["decision"] == [True]
    assert "staff-0017" in searching
    stored = json.loads(Path("runs/site/report.json").read_text())
    assert float(calibrating) == stored["operating_points"][0]["threshold"]

    # The check can fail: a misspelt member and a wrong type are found.
    Path("wrong.py").write_text(
        'import tffair\ntffair.load("a").compar()\ntffair.load("a", channels="grb")\n'
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *files, "wrong.py"], capture_output=True, text=True
    )
    assert re.findall(r"^(\S+): error", checked.stdout, re.M) == ["wrong.py:2", "wrong.py:3"], checked.stdout
    print("The README's first steps work.")


if __name__ == "__main__":
    main(*sys.argv[1:])
