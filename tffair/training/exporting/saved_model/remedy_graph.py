"""A debias run as a SavedModel: from images if the encoder can go inside, and otherwise from embeddings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.deploy.exporting.formats import as_a_pair
from tffair.images.faces import AS_THEY_ARE
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.encoders import RuntimeEncoder
from tffair.inference.feeding import fuse_mirror
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.saved_models import SavedModelExport, SavedModelGraph
from tffair.matching.metrics import sides
from tffair.models import preprocessing
from tffair.training.exporting.saved_model import release
from tffair.training.exporting.saved_model.encoder_graph import (
    OPS,
    Spec,
    checks_of,
    nan_unless,
    traced,
    verifying,
)


def _loaded(encoder: RuntimeEncoder) -> Any:
    """The SavedModel that holds its weights."""
    holder = encoder.graph if isinstance(encoder, ForeignEncoder) else encoder
    assert isinstance(holder, SavedModelExport | SavedModelGraph)
    return holder.model


def _embedded(encoder: RuntimeEncoder, image_bytes: tf.Tensor) -> tf.Tensor:
    """What `RuntimeEncoder.embed` gives, inside a graph."""
    if not isinstance(encoder, ForeignEncoder):
        return _loaded(encoder).signatures["serving_default"](image_bytes=image_bytes)["embedding"]
    feed, graph = encoder.feed, encoder.graph

    def run(batch: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(graph.run(batch), [tf.shape(batch)[0], -1]), tf.float32)

    def of_files(files: tf.Tensor) -> tf.Tensor:
        batch = (
            files if feed is None else preprocessing.fed(preprocessing.decode_batch(files, feed.size), feed)
        )
        return _one_by_one(run, batch, graph.shape[0]) if graph.shape[0] else run(batch)

    vectors = of_files(image_bytes)
    if encoder.mirror == "none":
        return vectors
    mirrored = of_files(
        tf.map_fn(lambda each: tf.io.encode_png(preprocessing.decode(each)[:, ::-1], 0), image_bytes)
    )
    return fuse_mirror(vectors, mirrored, encoder.mirror, OPS.join)


def _one_by_one(run: Callable[[tf.Tensor], tf.Tensor], batch: tf.Tensor, copies: int) -> tf.Tensor:
    """For a model whose batch has the fixed size `copies`."""
    return tf.map_fn(lambda each: run(tf.stack([each] * copies))[0], batch, fn_output_signature=tf.float32)


def _signatures(run: DebiasRun, with_encoder: bool) -> dict[str, Any]:
    told: dict[str, Spec] = {"group": ([None], tf.string)} if run.model.needed_groups else {}
    width = run.metadata["remedy"]["dimensions"]

    def of_embeddings(embedding: tf.Tensor, group: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        one_hot = None
        if group is not None:
            one_hot = tf.cast(group[:, None] == list(run.model.needed_groups), tf.float32)
        embedding = tf.ensure_shape(embedding, [None, width])
        probe, gallery = run.remedy.faces(embedding, one_hot, OPS).sides(OPS)
        checks = checks_of(embedding)
        return {"probe": nan_unless(checks, probe), "gallery": nan_unless(checks, gallery)}

    def of_bytes(image_bytes: tf.Tensor, **group: tf.Tensor) -> dict[str, tf.Tensor]:
        encoder = run.model.encoder
        assert encoder.size is not None
        checks = checks_of(preprocessing.decode_batch(image_bytes, encoder.size))
        return of_embeddings(nan_unless(checks, _embedded(encoder, image_bytes)), **group)

    def of_pixels(image: tf.Tensor, **group: tf.Tensor) -> dict[str, tf.Tensor]:
        encoded = tf.map_fn(lambda each: tf.io.encode_png(each, 0), image, fn_output_signature=tf.string)
        return main(image_bytes=encoded, **group)

    main = traced(of_embeddings, embedding=([None, width], tf.float32), **told)
    signatures = {"embeddings": main}
    if with_encoder:
        main = traced(of_bytes, image_bytes=([None], tf.string), **told)
        signatures["pixels"] = traced(of_pixels, image=([None, None, None, 3], tf.uint8), **told)
    verify = verifying(main, ("probe", "gallery"), run.model.thresholds[0]["threshold"], run.model.profile)
    return {"serving_default": main, **signatures, "verify": verify}


def _sample(run: DebiasRun, with_encoder: bool) -> release.CheckRequests:
    groups = run.model.needed_groups[:2] or None
    told = {"group": np.array(groups, object)} if groups else {}
    inputs = {"embedding": run.sample_embeddings(), **told}
    rows = run.remedy.rows(inputs["embedding"], groups)
    asked = {"embeddings": (inputs, rows)}
    if with_encoder:
        image_bytes, pixels = release.synthetic_files()
        inputs = {"image_bytes": image_bytes, **told}
        rows = run.model.embed(release.pixels_of(image_bytes), AS_THEY_ARE, groups).rows
        asked["pixels"] = {"image": pixels, **{name: each[1:] for name, each in told.items()}}, rows[1:]
    asked["serving_default"] = inputs, rows
    requests = {name: each[0] for name, each in asked.items()}
    expected = {
        name: dict(zip(("probe", "gallery"), sides(each[1]), strict=True)) for name, each in asked.items()
    }
    requests["verify"] = as_a_pair(inputs)
    expected["verify"] = {"score": run.model.metric.rowwise(rows[:1], rows[1:])}
    return release.CheckRequests(requests, expected)


def write_saved_model(run: DebiasRun, with_encoder: bool, folder: Path) -> None:
    """With warm-up requests. It is checked against the run, as the server would load it."""
    root = tf.Module()
    sample = _sample(run, with_encoder)
    if with_encoder:
        root.encoder = _loaded(run.model.encoder)
    tf.saved_model.save(root, str(folder), signatures=_signatures(run, with_encoder))
    (folder / release.WARM_UP).parent.mkdir()
    release.write_warm_up(folder, sample.requests)
    release.verify_as_served(folder, sample)
