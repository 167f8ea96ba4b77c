from pathlib import Path

import numpy as np
import pytest

from tests.models.onnx_graphs import Graph, iresnet
from tffair import InputError
from tffair.data.readers.sources import synthetic_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe
from tffair.training.sweeps.spec import read_spec

SPECS = sorted((Path(__file__).parents[3] / "benchmarks/specs").glob("*.toml"))


@pytest.fixture
def read(tmp_path):
    def runs(text, **overrides):
        (file := tmp_path / "spec.toml").write_bytes(text.encode())
        return read_spec(file, Path("out"), overrides, Recipe.groups()).runs

    return runs


def test_each_setting_runs_in_each_cell_and_meets_that_cells_baseline(read):
    runs = read(
        "\ufeffseeds = [3, 4]\r\n[flags]\r\nepochs = 5\r\nscale = 9\r\n[grid]\r\nmargin = [0.1, 0.2]\r\n"
        '[settings]\r\nplain = {}\r\ntuned = { init = "@plain", scale = 20 }\r\n',
        epochs=7,
    )
    assert len({run.folder for run in runs}) == 8
    plain, tuned = runs[-2:]
    assert (tuned.label, tuned.baseline) == ("tuned margin=0.2", "plain margin=0.2")
    assert tuned.flags == {"epochs": 7, "scale": 20, "margin": 0.2, "seed": 4, "init": str(plain.folder)}
    assert (tuned.needs, plain.flags["scale"]) == ((plain.folder,), 9)


def test_a_grid_alone_is_compared_with_its_first_cell_and_a_setting_may_choose(read):
    assert {run.baseline for run in read('[grid]\nmethod = ["dal", ["gac", "dal"]]')} == {"method=dal"}
    runs = read('seeds = [0]\nbaseline = "b"\n[settings]\na = {}\nb = {}\nc = { baseline = "a" }')
    assert [(run.folder.name, run.baseline) for run in runs] == [
        ("a-seed0", "b"),
        ("b-seed0", "b"),
        ("c-seed0", "a"),
    ]


def test_any_name_gets_its_own_folder_inside_out(read):
    names = ["a b", "a_b", "A_b", "../x", "東", "西", "-rf", "x" * 300]
    runs = read("seeds = [0]\n[settings]\n" + "".join(f'"{name}" = {{}}\n' for name in names))
    assert len({run.folder.name.lower() for run in runs}) == len(names)
    assert {run.folder.parent for run in runs} == {Path("out")}
    assert max(len(run.folder.name) for run in runs) < 110


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Nothing", "It is empty"),
        ("method = dal", "not valid TOML.*line 1"),
        ("seed = [1]", "Did you mean seeds"),
        ("epochs = 3", r"go under \[flags\]"),
        ("seeds = 3", "seeds must be a list"),
        ("seeds = []", "one value or more"),
        ("seeds = [1, 1]", "seed 1 comes twice"),
        ("seeds = [-1]", "--seed must be at least 0"),
        ("figures = [1]", "keys of report.json"),
        ("[flags]\nseed = 1", "List the seeds"),
        ("[flags]\nepochs = [1, 2]", "--epochs must be a whole number"),
        ("[grid]\nmargin = 0.1", "margin must be a list"),
        ("[grid]\ndropout = [0.1, 7]", "In dropout=7: --dropout must be below"),
        ("[grid]\nscale = [1]", "--scale is in two of"),
        ("[grid]\nmargin = [1]\n[settings.a]\nmargin = 2", "--margin is in two of"),
        ("[settings]\nmethod = 'dal'", "as a section"),
        ("[settings.a]\nepoch = 1", "In a: .*Did you mean --epochs"),
        ("[settings.a]\ninit = '@b'\n[settings.b]", "@b must name a setting that comes before"),
        ("[settings.a]\nbaseline = ['b']", "not among the"),
        ("[paper.results]\nrun = { A = 90 }", "must name its source"),
        ("[paper]\nsorce = 'x'", "no entry 'sorce'"),
        ("[paper]\nsource = 'x'\nresults.gac = { A = 90 }", "names 'gac', but the settings are: run"),
        ("[paper]\nsource = 'x'\nresults.run = { A = '90,5' }", "NAME = NUMBER"),
        ("[paper]\nsource = 'x'\nresults.run = { A = 0.9 }", "'A' is read as a group.*in percent"),
        (f"[grid]\nepochs = {[*range(1, 101)]}\nbatch_size = {[*range(2, 102)]}", "30,000 runs"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=f"spec.toml.*{message}"):
        read(text, scale=30)


@pytest.mark.parametrize("file", SPECS, ids=lambda file: file.stem)
@pytest.mark.slow
def test_every_setting_of_our_specs_is_valid_and_distinct(file, tiny, tmp_path):
    index = synthetic_index(SyntheticSettings.from_flags({**tiny, "synthetic_people": 60}))
    races = dict(zip("ABCD", ["Caucasian", "Indian", "Asian", "African"], strict=True))
    table = index.table.assign(path=index.files(), group=index.table["group"].map(races))
    table.to_csv(manifest := tmp_path / "labels.csv", index=False)
    encoder, vectors = iresnet(Graph()).save(tmp_path / "m.onnx"), tmp_path / "e.npy"
    np.save(vectors, np.random.default_rng(0).normal(size=(len(table), 8)))
    planned = read_spec(file, tmp_path, {}, Recipe.groups()).runs
    runs = [run for run in planned if run.seed == planned[0].seed]
    adapts = "data" in runs[0].flags
    preset = {"preset": "adapt", "mirror": "none"} if adapts else {}
    assert len({Recipe.from_flags({**preset, **run.flags}) for run in runs}) == len(runs) > 1
    for run in runs:
        flags = {flag: value for flag, value in run.flags.items() if not flag.startswith(("pair", "init"))}
        if not run.needs:
            small = {"data": manifest, "train_people": 20} if "data" in flags else tiny
            if adapts:
                start = {"init": str(encoder)} if "init" in run.flags else {"embeddings": str(vectors)}
                flags = {**flags, **start, **preset, "mrbn_margins": ()}
            job = prepare_job(Recipe.from_flags({**flags, **small}))
            assert run.flags.keys() <= job.recipe.as_flags().keys()
