"""What would decide wrongly is refused by every command and export that could meet it."""

import json
import shutil
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from filelock import FileLock
from PIL import Image

import tffair
from launch import debias as launch_debias
from launch import train as launch_train
from tests.deploy.exporting.batches import assert_rows_are_independent, onnx_caller, signature_caller
from tests.deploy.exporting.test_remedied import write_onnx
from tffair import InputError
from tffair.inference.metadata import CARD, METADATA

pytestmark = pytest.mark.slow

WIDTH = 48


def encoder(seed):
    """It turns planted vectors into embeddings which, like real ones, leave some directions unused."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(24, WIDTH))
    return lambda x: (x @ mixing + 0.05 * rng.normal(size=(len(x), WIDTH))).astype(np.float32)


def save(file, table, vectors, **more):
    np.savez(file, path=table["path"].to_numpy(str), embedding=vectors, **more)
    return file


@pytest.fixture(scope="session")
def work(shared_folder, planted):
    """Labels without a split, two encoders' embeddings, and two debias runs on those of the first."""
    folder = shared_folder / "a user's folder"
    with FileLock(shared_folder / "refusals.lock"):
        if not (folder / "second").exists():
            folder.mkdir(exist_ok=True)
            table, x = planted(people=240)
            table.drop(columns="split").to_csv(folder / "labels.csv", index=False)
            save(folder / "ours.npz", table, encoder(0)(x), model_digest="a" * 64, stage="encoder")
            save(folder / "theirs.npz", table, encoder(1)(x))
            for name, remedies in (("run", "cohort"), ("second", "whiten")):
                tffair.debias(**inputs(folder), remedies=remedies, fmr=0.01, max_ratio=99, out=folder / name)
    return folder


def inputs(work):
    return {"embeddings": str(work / "ours.npz"), "data": str(work / "labels.csv"), "metric": "cosine"}


@pytest.fixture(scope="session")
def models(work, shared_run, tmp_path_factory):
    """Everything that takes the first encoder's embeddings."""
    made = {"debias": work / "run"}

    def get(name):
        kind, _, form = name.partition(" as ")
        if kind == "adapter":
            made[kind] = shared_run("refusals-adapter", **inputs(work), fmr=0.05, epochs=1, val_share=0.2)
        if name not in made:
            made[name] = tffair.export(run=made[kind], format=form, out=tmp_path_factory.mktemp("export"))
        return made[name]

    return get


MODELS = [f"{kind}{form}" for kind in ("debias", "adapter") for form in ("", " as onnx", " as savedmodel")]


def uses(model, file, work):
    """Each way in which a file of embeddings can pass through a model."""
    vectors = np.load(file)["embedding"]
    return {
        "embed": lambda: tffair.embed(model=model, embeddings=file),
        "embed with data": lambda: tffair.embed(model=model, embeddings=file, data=work / "labels.csv"),
        "evaluate": lambda: tffair.evaluate(model=model, embeddings=file, data=work / "labels.csv"),
        "verify": lambda: tffair.verify(model=model, embeddings=file, images=["p0/0.png", "p1/4.png"]),
        "search": lambda: tffair.search(model=model, gallery=file, probes=file),
        "load": lambda: tffair.load(model).verify(vectors[0], vectors[4]),
        "rescore": lambda: tffair.load(model).rescore(vectors[0], vectors[:9]),
    }


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_another_encoders_vectors_are_refused_by_their_look_or_their_digest(name, models, work, tmp_path):
    model = models(name)
    for use in uses(model, work / "theirs.npz", work).values():
        with pytest.raises(InputError, match="do not look like the vectors"):
            use()
    np.savez(tmp_path / "x.npz", **{**np.load(work / "ours.npz"), "model_digest": "b" * 64})
    for use in list(uses(model, tmp_path / "x.npz", work).values())[:5]:
        with pytest.raises(InputError, match="made by the encoder bbbb"):
            use()
    for use in uses(model, work / "ours.npz", work).values():
        use()


@pytest.mark.parametrize("name", ["debias as onnx", "debias as savedmodel", "adapter as savedmodel"])
def test_an_exports_decisions_are_row_by_row_and_never_for_foreign_vectors(name, models, work):
    model = models(name)
    if model.is_file():
        verify, embed = onnx_caller(model.with_name("model.verify.onnx")), onnx_caller(model)
    else:
        signatures = tf.saved_model.load(str(model)).signatures
        verify, embed = (signature_caller(signatures[each]) for each in ("verify", "serving_default"))
    ours, theirs = (np.load(work / file)["embedding"][:41] for file in ("ours.npz", "theirs.npz"))
    pairs = {"embedding_a": ours[:-1], "embedding_b": ours[1:]}
    assert_rows_are_independent(embed, {"embedding": ours})
    assert_rows_are_independent(verify, pairs)
    decisions = verify(pairs)["decision"]
    assert 0 < decisions.mean() < 1
    assert (decisions == tffair.load(model).verify(ours[:-1], ours[1:])).all()
    assert not verify({"embedding_a": theirs, "embedding_b": theirs})["decision"].any()


@pytest.mark.long
def test_every_signature_that_takes_images_is_row_by_row(all_methods_run, tmp_path, rng):
    pixels = rng.integers(256, size=(6, 20, 20, 3), dtype=np.uint8)
    files = np.array([tf.io.encode_png(each).numpy() for each in pixels], object)
    given = {"image_bytes": files, "image": pixels, "image_a": files, "image_b": files[::-1]}
    given["group"] = np.array([*"ABCDA", ""], object)
    model = tf.saved_model.load(str(tffair.export(run=all_methods_run, out=tmp_path)))
    assert len(model.signatures) == 4
    for signature in model.signatures.values():
        names = signature.structured_input_signature[1]
        assert_rows_are_independent(signature_caller(signature), {name: given[name] for name in names})
    call = onnx_caller(tffair.export(run=all_methods_run, out=tmp_path / "a.onnx"))
    assert_rows_are_independent(call, {"image": pixels.transpose(0, 3, 1, 2).astype("f") / 127.5 - 1})


@pytest.mark.parametrize("kind", ["debias", "adapter"])
def test_a_model_is_not_applied_twice_and_its_exports_vectors_mix_with_its_own(kind, models, work, tmp_path):
    run, export = models(kind), models(f"{kind} as onnx")
    for model, name in ((run, "gallery.npz"), (export, "probes.npz"), (work / "second", "other.npz")):
        tffair.embed(model=model, embeddings=work / "ours.npz", out=tmp_path / name)
    with pytest.raises(InputError, match="already"):
        tffair.embed(model=run, embeddings=tmp_path / "gallery.npz")
    for flags in ({}, {"model": run}):
        found = tffair.search(gallery=tmp_path / "gallery.npz", probes=tmp_path / "probes.npz", **flags)
        assert found["candidates"].dropna()["probe"].nunique() > 700
        with pytest.raises(InputError, match="Embed both with one model"):
            tffair.search(gallery=tmp_path / "gallery.npz", probes=tmp_path / "other.npz", **flags)
    with pytest.raises(InputError, match="Embed both with one model"):
        tffair.evaluate(
            embeddings=tmp_path / "gallery.npz", distractors=tmp_path / "other.npz", data=work / "labels.csv"
        )


def test_a_gallery_and_probes_from_two_foreign_encoders_are_refused(work):
    with pytest.raises(InputError, match="do not look like the gallery's"):
        tffair.search(gallery=work / "ours.npz", probes=work / "theirs.npz")


def test_the_same_weights_fed_otherwise_are_another_model(make_images, tmp_path):
    flags = {"model": write_onnx(tmp_path / "a.onnx"), "metric": "cosine"}
    images = make_images([f"p{n}/0.png" for n in range(3)])
    tffair.embed(**flags, data=images, out=tmp_path / "gallery.npz")
    flags.update(gallery=tmp_path / "gallery.npz", probes=images, threshold=0.99)
    assert len(tffair.search(**flags)["candidates"].dropna()) == 3
    with pytest.raises(InputError, match="Embed both with one model"):
        tffair.search(**flags, input_order="bgr")
    with pytest.raises(InputError, match="have lost their lengths"):
        tffair.search(gallery=flags["gallery"], probes=flags["gallery"], metric="euclidean", threshold=0.6)


@pytest.mark.parametrize("kind", ["debias", "adapter"])
def test_embedding_without_data_keeps_the_fitted_people_out_of_a_later_audit(kind, models, work, tmp_path):
    tffair.embed(model=models(kind), embeddings=work / "ours.npz", out=tmp_path / "x.npz")
    later = tffair.evaluate(embeddings=tmp_path / "x.npz", data=work / "labels.csv")
    assert later["data"] == json.loads((models(kind) / "report.json").read_text())["data"]
    splits = np.resize(["train"] * 4 + ["test"] * 4, 960)
    np.savez(tmp_path / "split.npz", **np.load(work / "ours.npz"), split=splits)
    assert (tffair.embed(model=models(kind), embeddings=tmp_path / "split.npz")["split"] == splits).all()


def test_rescoring_an_indexs_candidates_gives_the_remedys_own_best(work):
    vectors, model = np.load(work / "ours.npz")["embedding"], tffair.load(work / "run")
    gallery, probes = vectors[::4], vectors[1::4]
    index = faiss.IndexHNSWFlat(WIDTH, 16, faiss.METRIC_INNER_PRODUCT)
    index.add(gallery / np.linalg.norm(gallery, axis=1, keepdims=True))
    exact = model.embed(probes)["probe"] @ model.embed(gallery)["gallery"].T
    best = []
    for probe, rows, expected in zip(probes, index.search(probes, 20)[1], exact, strict=True):
        scores = model.rescore(probe, gallery[rows])
        np.testing.assert_allclose(scores, expected[rows], atol=1e-3)
        best.append(rows[scores.argmax()])
    assert np.mean(best == exact.argmax(axis=1)) > 0.98
    assert model.rescore(probes[0], gallery[:0]).shape == (0,)
    with pytest.raises(InputError, match="one vector and an array"):
        model.rescore(probes[:2], gallery)


def openings(run, work, out):
    stored = {"model": run, "embeddings": work / "ours.npz"}
    return [
        lambda **flags: tffair.load(run, **flags),
        lambda **flags: tffair.verify(**stored, images=["p0/0.png", "p0/1.png"], **flags),
        lambda **flags: tffair.embed(**stored, **flags),
        lambda **flags: tffair.search(
            model=run, gallery=work / "ours.npz", probes=work / "ours.npz", **flags
        ),
        lambda **flags: tffair.export(run=run, out=out, format="onnx", **flags),
    ]


@pytest.mark.parametrize(
    ("kind", "file"), [("debias", "remedy.npz"), ("debias", "debias.json"), ("adapter", "report.json")]
)
def test_a_run_with_another_runs_file_does_not_open(kind, file, models, work, tmp_path):
    run = shutil.copytree(models(kind), tmp_path / "run")
    if file == "remedy.npz":
        np.savez(run / file, **{name: 1.01 * each for name, each in np.load(work / "run" / file).items()})
    else:
        shutil.copyfile(work / "second" / file, run / file)
    for use in openings(run, work, tmp_path / "out"):
        with pytest.raises(InputError, match="Restore"):
            use()


def test_a_run_with_another_encoder_does_not_open_and_stores_its_threshold_once(
    planted, tmp_path, without_pages
):
    table, x = planted(people=40, images=2)
    for path, each in zip(table["path"], (128 + 20 * x).clip(0, 255).astype(np.uint8), strict=True):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.fromarray(each.reshape(4, 2, 3)).save(tmp_path / path)
    table.to_csv(tmp_path / "labels.csv", index=False)
    run = tmp_path / "run"
    tffair.debias(model=write_onnx(tmp_path / "a.onnx"), data=tmp_path, remedies="centre", out=run)
    assert (run / "debias.json").read_text().count(repr(tffair.load(run).threshold)) == 1
    write_onnx(run / "encoder.onnx", opset=12)
    with pytest.raises(InputError, match=r"encoder\.onnx is not the one"):
        tffair.load(run)


@pytest.mark.parametrize("command", [launch_debias, launch_train])
def test_a_run_that_breaks_its_promise_fails_and_is_used_only_by_force(command, work, tmp_path, capsys):
    """Its test people look far more alike than the others."""
    table, vectors = pd.read_csv(work / "labels.csv"), np.load(work / "ours.npz")["embedding"]
    table["split"] = np.array(["train", "val", "test"])[table.index // 8 % 3]
    vectors[table["split"] == "test"] += 1.5 * vectors[0]
    table.to_csv(tmp_path / "labels.csv", index=False)
    save(tmp_path / "ours.npz", table, vectors)
    run = tmp_path / "run"
    own = "--remedies=whiten" if command is launch_debias else "--epochs=1"
    flags = [f"--{flag}={value}" for flag, value in inputs(tmp_path).items()]
    assert command.main([*flags, own, "--fmr=0.01", f"--out={run}"]) == 3
    assert capsys.readouterr().out.startswith("Do not deploy it. On all pairs of the scored people")
    for use in openings(run, tmp_path, tmp_path / "out"):
        with pytest.raises(InputError, match=r"Do not deploy it.*--force"):
            use()
    assert not (tmp_path / "out").exists()
    assert "significantly above the target" in " ".join(
        tffair.evaluate(model=run, **inputs(tmp_path))["notes"]
    )
    exported = tffair.export(run=run, out=tmp_path / "out", force=True)
    for page in (run / "report.html", exported / CARD):
        assert 'id="headline">Do not deploy it.' in page.read_text().partition("</h1>")[2][:99]
    with pytest.raises(InputError, match="Do not deploy it"):
        tffair.load(exported)
    assert tffair.load(exported, force=True).threshold == tffair.load(run, force=True).threshold


@pytest.mark.parametrize("name", MODELS[1:])
def test_what_is_handed_on_holds_no_path_of_this_machine(name, models, work, tmp_path):
    model = models(name)
    files = f"{work / 'ours.npz'},{shutil.copy(work / 'ours.npz', tmp_path)}"
    tffair.evaluate(embeddings=files, data=pd.read_csv(work / "labels.csv")[8:], out=tmp_path / "audit")
    handed_on = [work / "run", tmp_path / "audit", model.parent if model.is_file() else model]
    files = [file for folder in handed_on for file in folder.rglob("*") if file.is_file()]
    for file in (each for each in files if each.name != "config.json" and "logs" not in each.parts):
        for folder in (work.parent, Path(tffair.__file__).parents[1], Path(tempfile.gettempdir(), "tmp")):
            assert bytes(folder) not in file.read_bytes(), file
    report = json.loads((tmp_path / "audit/report.json").read_text())
    assert report["model"]["name"] == f"{work.name}/ours.npz"
    assert f"8 embeddings of {work.name}/ours.npz" in " ".join(report["notes"])


def test_an_export_finds_a_pair_lists_people_without_naming_them(work, shared_run, tmp_path):
    (pairs := work / "pairs.csv").write_text("p0/0.png,p0/1.png,1\np0/0.png,p1/4.png,0\n" * 10)
    run = shared_run("refusals-listed", **inputs(work), pairs=str(pairs), epochs=1, post_hoc=False)
    export = tffair.export(run=run, out=tmp_path)
    assert '"p0"' not in (export / METADATA).read_text()
    ours, theirs = (tffair.embed(model=model, **inputs(work)) for model in (run, export))
    assert (ours["split"] == theirs["split"]).all()
    assert set(theirs["split"][:8]) == {"test"}
    assert '"p0"' not in str(theirs["trained_on"])


def test_a_flag_is_obeyed_or_refused(work, make_images, tmp_path):
    foreign, run, ours = write_onnx(tmp_path / "a.onnx"), work / "run", work / "ours.npz"
    crops = sorted(make_images(["a.png", "b.png"]).iterdir())
    pair = {"model": run, "embeddings": ours, "images": ["p0/0.png", "p0/1.png"]}
    stored = {"gallery": ours, "probes": ours}
    remedied = tffair.embed(model=run, embeddings=ours)
    close = 5 + np.random.default_rng(0).normal(size=(20, 8))
    for message, calls in {
        "does not say what --threshold=0.6 is": [
            lambda: tffair.verify(model=foreign, images=crops, threshold=0.6),
            lambda: tffair.load(foreign, threshold=0.6),
            lambda: tffair.search(model=foreign, gallery=crops, probes=crops, threshold=0.6),
        ],
        "accepts 100% of all pairs": [
            lambda: tffair.search(gallery=close, probes=close, threshold=0.6),
            lambda: tffair.evaluate(embeddings=close, data={"identity": np.arange(20) // 2}, threshold=0.6),
        ],
        "is a cosine, from -1 to 1": [
            lambda: tffair.load(foreign, metric="cosine", threshold=1.1),
            lambda: tffair.search(**stored, threshold=1.1),
        ],
        "the remedy's own scale": [lambda: tffair.verify(**pair, metric="cosine", threshold=0.6)],
        "is a distance between directions": [
            lambda: tffair.evaluate(**inputs(work), distances=True, threshold=3)
        ],
        "--metric does not apply": [
            lambda: tffair.search(gallery=remedied, probes=remedied, metric="cosine")
        ],
        "--input_order does not apply": [
            lambda: tffair.verify(**pair, input_order="bgr"),
            lambda: tffair.embed(model=run, embeddings=ours, input_order="bgr"),
            lambda: tffair.search(**stored, input_order="bgr"),
        ],
        "--input_size does not apply": [lambda: tffair.evaluate(model=foreign, data=tmp_path, input_size=50)],
        "--signature does not apply": [lambda: tffair.load(foreign, signature="other")],
        "--groups does not apply": [lambda: tffair.verify(**pair, groups="a,b")],
        "--align does not apply": [
            lambda: tffair.verify(**pair, align=True),
            lambda: tffair.search(**stored, align=True),
        ],
        "--confidence does not apply": [lambda: tffair.search(**stored, threshold=0.5, confidence=0.9)],
    }.items():
        for call in calls:
            with pytest.raises(InputError, match=message):
                call()


def test_search_obeys_a_metric_over_the_one_that_its_file_records(tmp_path):
    np.savez(tmp_path / "x.npz", embedding=[[3.0, 0], [0, 4]], metric="euclidean")
    flags = {"gallery": tmp_path / "x.npz", "probes": tmp_path / "x.npz", "threshold": 0.5}
    scores = [tffair.search(**flags, metric=metric)["candidates"]["score"][0] for metric in (None, "cosine")]
    assert scores == [0, 1]


def test_load_and_search_decide_on_photographs_as_verify_does(real_data):
    flags = {"model": real_data / "encoders/dlib112.onnx", "metric": "euclidean", "threshold": 0.5}
    by_person = {file.stem[:-5]: file for file in sorted((real_data / "raw/lfw").rglob("*.jpg"))}
    probe, *others = list(by_person.values())[:5]
    expected = [tffair.verify(images=[probe, other], precision="auto", **flags) for other in others[:2]]
    model = tffair.load(**flags)
    pixels = np.asarray(Image.open(probe))
    np.testing.assert_allclose(
        model.score(pixels, others)[:2], [each["score"] for each in expected], atol=1e-4
    )
    assert not model.verify(probe, others).any()
    found = tffair.search(gallery=[probe, *others], probes=[probe], **flags)["candidates"]
    assert len(found) == 1
