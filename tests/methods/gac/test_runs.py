"""GAC from the command to the served model, on a backbone of one block."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import tffair
from tffair.images.decoding import for_tensorflow
from tffair.inference.saved_models import SavedModelExport
from tffair.methods.gac.gradcam import image_maps
from tffair.methods.gac.routing import probable_shares
from tffair.methods.rlrbn.method import RlRbn
from tffair.models.preprocessing import decode_batch
from tffair.training import checkpoints, loop
from tffair.training.auxiliary import JobAuxiliaryTraining
from tffair.training.inputs import Images
from tffair.training.job import prepare_job
from tffair.training.pipeline.augment import AugmentSettings
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def flags(all_methods):
    return all_methods


@pytest.fixture(scope="module")
def run(all_methods_run):
    return all_methods_run


@pytest.fixture(scope="module")
def people(flags):
    return prepare_job(Recipe.from_flags(flags)).index.split("test")


@pytest.fixture(scope="module")
def served(run):
    export = SavedModelExport(run / "encoder")
    return SimpleNamespace(
        model=export.model,
        embed=lambda files, groups=None: export.answer(
            "serving_default" if groups is None else "known_groups",
            {"image_bytes": for_tensorflow(files), **({} if groups is None else {"group": groups})},
        )["embedding"],
    )


def test_the_export_takes_bytes_alone_and_gives_only_embeddings(run):
    signatures = tf.saved_model.load(str(run / "encoder")).signatures
    assert {name: sorted(call.structured_input_signature[1]) for name, call in signatures.items()} == {
        "serving_default": ["image_bytes"],
        "pixels": ["image"],
        "known_groups": ["group", "image_bytes"],
    }
    assert all(list(call.structured_outputs) == ["embedding"] for call in signatures.values())


def test_the_label_changes_the_embedding_and_the_default_blends_the_likely_groups(run, served, people):
    files = people.files()
    told = np.stack([served.embed(files, [group] * len(files)) for group in "ABCD"])
    assert np.abs(told[1:] - told[0]).max(axis=2).min() > 1e-4
    encoder = RunFolder(run).load_encoder()
    extract = Images(encoder.settings.input_size, AugmentSettings()).extractor(encoder)
    scores = extract(people)["group_scores"]
    estimates = scores.argmax(axis=1)
    assert len(set(estimates)) > 1
    shares = probable_shares(scores).numpy()
    assert shares.max(axis=1).min() < 0.9

    images = decode_batch(tf.constant(for_tensorflow(files)), encoder.settings.input_size)
    expected = 0
    for group, view in itertools.product(range(4), (images, images[:, :, ::-1])):
        expected += shares[:, [group]] * encoder(view, groups=tf.fill([len(files)], group))["embedding"]
    default = served.embed(files)
    np.testing.assert_allclose(default, tf.math.l2_normalize(expected, axis=1), atol=1e-5)
    np.testing.assert_allclose(served.embed(files[:2], ["", "C"]), [default[0], told[2, 1]], atol=1e-5)

    right = pd.Series(np.array(list("ABCD"))[estimates] == people.column("group"))
    reported = json.loads((run / "report.json").read_text())["group_classifier"]["groups"]
    assert {g: x["accuracy"] for g, x in reported.items()} == right.groupby(
        people.column("group")
    ).mean().to_dict()


@pytest.mark.parametrize("known", [False, True])
def test_an_embedding_ignores_the_rest_of_the_batch(served, people, rng, known):
    def embed(rows):
        part = people.take(rows)
        return served.embed(part.files(), list(part.column("group")) if known else None)

    whole = embed(np.arange(len(people)))
    for rows in (rng.permutation(len(people)), np.flatnonzero(people.column("group") != "B"), [40]):
        np.testing.assert_allclose(embed(rows), whole[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("groups", "message"), [(["A", "E"], "one of: A, B, C, D"), (["A"], "one group for each")]
)
def test_wrong_groups_are_refused_by_the_graph(served, people, groups, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        served.embed(people.files()[:2], groups)


def test_the_report_has_both_paths_and_evaluate_repeats_it(run):
    report = json.loads((run / "report.json").read_text())
    again = tffair.evaluate(model=run, data="synthetic")
    assert all(again[key] == report[key] for key in ("pairs", "known_groups"))
    assert report["known_groups"]["all_pairs_points"] != report["all_pairs_points"]
    history = pd.read_csv(run / "history.csv").iloc[-1]
    for name, layer in report["gac"]["layers"].items():
        assert layer == {"similarity": history[f"similarity/{name}"], "merged": layer["similarity"] > 0.9}
    pictures = ("similarity.png", "correlations.png", "gradcam.png")
    assert all(np.ptp(Image.open(run / name)) for name in pictures)


@pytest.mark.long
def test_all_methods_resume_as_one_model_even_on_two_devices(
    run, flags, train_weights, tmp_path, saved_state
):
    copy = shutil.copytree(
        run, tmp_path / "run", ignore=shutil.ignore_patterns("epoch-2", "encoder", "report.*")
    )
    saved = copy / "classifier/checkpoints"
    shutil.rmtree(saved / f"epoch-{checkpoints.last_epoch(saved)}")
    with (
        mock.patch.object(RlRbn, "before_training", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        train_weights(copy, **flags)
    np.testing.assert_equal(saved_state(copy / "classifier"), saved_state(run / "classifier"))
    ours = saved_state(train_weights(copy, **flags, devices=2))
    for key, value in saved_state(run).items():
        np.testing.assert_allclose(ours[key], value, atol=1e-3, err_msg=key)


def test_estimated_labels_are_the_classifiers(run, flags, prepared):
    job, trainer = prepared(**{**flags, "method": "gac", "gac_labels": "estimated"})
    given = job.methods[1].labels["route"].copy()
    JobAuxiliaryTraining(job, RunFolder(run), trainer.distribute_strategy).run_stages()
    scores = job.inputs.extractor(RunFolder(run).load_encoder())(job.train)["group_scores"]
    np.testing.assert_array_equal(job.methods[1].labels["route"], scores.argmax(axis=1))
    assert 0.4 < np.mean(given == scores.argmax(axis=1)) < 1


def test_a_converted_encoder_starts_with_the_plain_ones_outputs(run, plain_run, flags, prepared, rng):
    own = {"method": "gac", "gac_parts": "kernel,channel,spatial", "init": str(plain_run)}
    job, trainer = prepared(**{**flags, **own})
    JobAuxiliaryTraining(job, RunFolder(run), trainer.distribute_strategy).run_stages()
    loop.start(trainer, job)
    images = rng.normal(size=(5, 20, 20, 3)).astype(np.float32)
    expected = RunFolder(plain_run).load_encoder()(images)["embedding"]
    for groups in (None, tf.constant([3, 0, 1, 2, 0])):
        np.testing.assert_allclose(trainer.encoder(images, groups=groups)["embedding"], expected, atol=1e-5)
    assert Recipe.from_flags({**own, "preset": "paper"}).as_flags()["gac_start"] == "neutral"


def test_an_init_that_would_lose_something_is_refused(run, plain_run, tiny):
    with pytest.raises(tffair.InputError, match="has weights for the groups A, B, C, D"):
        prepare_job(Recipe.from_flags({**tiny, "init": str(run)}))
    with pytest.raises(tffair.InputError, match="would ruin the --init encoder"):
        prepare_job(
            Recipe.from_flags({**tiny, "init": str(plain_run), "method": "gac", "gac_start": "paper"})
        )


def test_gradcam_equals_its_definition(plain_run, rng):
    encoder = RunFolder(plain_run).load_encoder()
    images, targets = rng.normal(size=(2, 20, 20, 3)).astype(np.float32), np.eye(16)[:2]
    add, norm = (encoder.backbone.get_layer(name) for name in ("layer1.0.add", "bn2"))
    maps = tf.keras.Model(encoder.backbone.input, add.output)(images).numpy()

    def cosines(maps):
        return np.sum(tf.math.l2_normalize(encoder.project(norm(maps))["embedding"], 1) * targets, axis=1)

    steps = 1e-2 * np.eye(8, dtype=np.float32)
    weights = np.stack([cosines(maps + step) - cosines(maps - step) for step in steps], axis=1)
    expected = np.maximum(np.einsum("bhwc,bc->bhw", maps, weights), 0)
    expected /= expected.max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(image_maps(encoder, images, targets), expected, atol=0.02)


def test_gradcam_of_an_adaptive_encoder_ignores_the_order(run, rng):
    encoder, order = RunFolder(run).load_encoder(), rng.permutation(8)
    images = (rng.normal(size=(8, 1, 1, 3)) + 0.2 * rng.normal(size=(8, 20, 20, 3))).astype(np.float32)
    assert len(set(encoder.estimate(images).numpy())) > 1
    maps = image_maps(encoder, images, np.eye(16)[:8])
    np.testing.assert_allclose(image_maps(encoder, images[order], np.eye(16)[order]), maps[order], atol=1e-4)


def test_the_gradcam_command_draws_a_row_for_each_run(run, plain_run, tmp_path):
    both = tffair.gradcam(runs=f"{run},{plain_run}", data="synthetic", out=tmp_path / "both.png")
    assert Image.open(both).height > 1.5 * Image.open(Path(run, "gradcam.png")).height
