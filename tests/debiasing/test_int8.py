"""`debias --int8`."""

import dataclasses

import numpy as np
import onnx
import pytest
from scipy import stats

import tffair
from tests.models.onnx_graphs import Graph, iresnet
from tffair.audit.inputs.opening import read_saved
from tffair.audit.inputs.splits import DataSettings
from tffair.audit.statistics.intervals import mean_change
from tffair.data.readers.sources import load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing import int8
from tffair.debiasing.fitting import fit_system
from tffair.debiasing.inputs import Original
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.splitting import split_people
from tffair.debiasing.thresholds import calibrate
from tffair.images.faces import FaceSettings

SETTINGS = DebiasSettings(fmr=(0.01,), remedies=("centre",))


def test_it_is_kept_only_if_no_group_and_no_cluster_pays(planted, rng):
    table, vectors = planted(people=480, spread=0.6)
    original = Original.of(None, read_saved(vectors, None), table, DataSettings(), FaceSettings(), None)
    sample = split_people(original, SETTINGS).fitting_set(original.source, SETTINGS)
    system = fit_system(original.source, sample, SETTINGS)

    def cost(noise):
        noisy = sample.embeddings + np.c_[noise] * vectors.std() * rng.normal(size=sample.embeddings.shape)
        held_out = dataclasses.replace(system.held_out, sample=sample.with_embeddings(noisy))
        return int8.cost_of_int8(system.calibration, calibrate(held_out, SETTINGS))

    assert int8.too_few_to_judge(system.calibration) == []
    assert cost(np.full(len(sample), 1e-4))["kept"]
    of_group = cost(0.6 * (sample.index.column("group") == "a"))
    assert not of_group["kept"] and "a" in of_group["harmed"] and "b" not in of_group["harmed"]
    of_cluster = cost(0.6 * (sample.clusters.codes == 1))
    assert not of_cluster["kept"] and sample.clusters.names[1] in of_cluster["harmed"]


def test_a_change_is_students_paired_test(rng):
    rises = 0.4 + rng.normal(size=30)
    expected = stats.ttest_1samp(rises, 0)
    assert mean_change(rises, 1)["interval"] == pytest.approx(expected.confidence_interval())
    for comparisons in (1, 5, 5000):
        assert mean_change(rises, comparisons)["beyond_noise"] == (expected.pvalue * comparisons < 0.05)


@pytest.fixture
def synthetic():
    sizes = {"synthetic_people": 60, "synthetic_held_out": 4, "synthetic_images": 4, "synthetic_size": 24}
    index = load_index("synthetic", SyntheticSettings.from_flags(sizes))
    return index.table.assign(path=index.files())


@pytest.mark.slow
@pytest.mark.parametrize("kept", [True, False])
def test_the_run_serves_the_encoder_that_its_thresholds_were_set_on(
    synthetic, tmp_path, monkeypatch, capsys, kept
):
    """The rule has its own test, so here its answer is given."""
    monkeypatch.setattr(int8, "too_few_to_judge", lambda _: [])
    rule = int8.cost_of_int8
    harmed = [] if kept else ["B"]
    monkeypatch.setattr(int8, "cost_of_int8", lambda *both: {**rule(*both), "kept": kept, "harmed": harmed})
    file = iresnet(Graph(opset=11)).save(tmp_path / "m.onnx")
    theirs = {"model": file, "metric": "euclidean", "input_check": False, "data": synthetic}
    run = tmp_path / "run"
    report = tffair.debias(**theirs, fmr=0.1, remedies="centre", int8=True, out=run)
    printed = " ".join(capsys.readouterr().out.split())

    assert "fine_tuned" not in report["note_codes"]
    operators = {node.op_type for node in onnx.load(run / "encoder.onnx").graph.node}
    assert ("QuantizeLinear" in operators) == ("must be enrolled again" in printed) == kept
    assert ("to risk, for B" in printed) != kept
    again = tffair.evaluate(model=run, data=synthetic, weight="people")
    for rate in ("threshold", "fmr", "fnmr"):
        assert again["operating_points"][0][rate] == pytest.approx(report["operating_points"][0][rate])
    if not kept:
        return

    capsys.readouterr()
    pair = synthetic["path"][:2].tolist()
    by_verify = tffair.verify(model=run, images=pair, aligned=True, force=True)["score"]
    assert "OpenVINO, in int8" in capsys.readouterr().err
    assert by_verify == pytest.approx(tffair.load(run, aligned=True, force=True).score(*pair)[0], abs=1e-5)
    rows = tffair.embed(model=run, data=synthetic, force=True)["probe"]
    server = tffair.export(run=run, format="server", aligned=True, out=tmp_path / "server", force=True)
    assert np.array_equal(tffair.embed(model=server, data=synthetic, force=True)["probe"], rows)
    exported = tffair.export(run=run, out=tmp_path / "served.onnx", force=True)
    assert "an int8 copy of" in exported.with_suffix(".card.html").read_text()
    assert tffair.embed(model=exported, data=synthetic, force=True)["probe"] == pytest.approx(rows, abs=0.1)

    tffair.embed(**theirs, out=tmp_path / "old.npz")
    with pytest.raises(tffair.InputError, match="takes the vectors of"):
        tffair.embed(model=run, embeddings=tmp_path / "old.npz", force=True)
    with pytest.raises(tffair.InputError, match="quantised already"):
        tffair.debias(model=run, data=synthetic, int8=True, out=tmp_path / "twice")


@pytest.mark.parametrize("lacking", ["names", "pairs in group A"])
def test_it_is_not_tried_where_a_cost_could_not_be_seen(synthetic, tmp_path, capsys, lacking):
    table = synthetic[["path", "identity", "group"]]
    is_further = table["identity"].duplicated() & (table["group"] == "A")
    data = table["path"].tolist() if lacking == "names" else table[~is_further]
    model = {"model": iresnet(Graph()).save(tmp_path / "m.onnx"), "metric": "cosine", "input_check": False}
    report = tffair.debias(**model, data=data, fmr=0.1, remedies="centre", int8=True, out=tmp_path / "run")
    trial = report["debias"]["int8"]
    assert not trial["kept"] and ("everyone" if lacking == "names" else "A") in trial["unjudged"]
    assert "int8 was not tried" in " ".join(capsys.readouterr().out.split())


def test_it_needs_the_encoder_and_the_images(planted, tmp_path):
    table, vectors = planted()
    with pytest.raises(tffair.InputError, match="needs the images without --embeddings"):
        tffair.debias(embeddings=vectors, data=table, int8=True, out=tmp_path / "run")
