"""A debias run as a SavedModel: from images if the encoder can go inside, and otherwise from embeddings."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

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
    PIXELS,
    STRINGS,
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

    def of_files(batch: tf.Tensor) -> tf.Tensor:
        if feed is not None:
            batch = preprocessing.fed(preprocessing.decode_batch(batch, feed.size), feed)
        if not (copies := graph.shape[0]):
            return run(batch)
        # The model's batch has a fixed size, so each image fills one.
        return tf.map_fn(lambda one: run(tf.stack([one] * copies))[0], batch, fn_output_signature=tf.float32)

    vectors = of_files(image_bytes)
    if encoder.mirror == "none":
        return vectors
    mirrored = of_files(
        tf.map_fn(lambda each: tf.io.encode_png(preprocessing.decode(each)[:, ::-1], 0), image_bytes)
    )
    return fuse_mirror(vectors, mirrored, encoder.mirror, OPS.join)


def _signatures(run: DebiasRun, with_encoder: bool) -> dict[str, Any]:
    with_groups = {"group": STRINGS} if run.model.needed_groups else {}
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

    main = traced(of_embeddings, embedding=tf.TensorSpec([None, width]), **with_groups)
    signatures = {"embeddings": main}
    if with_encoder:
        main = traced(of_bytes, image_bytes=STRINGS, **with_groups)
        signatures["pixels"] = traced(of_pixels, image=PIXELS, **with_groups)
    verify = verifying(main, ("probe", "gallery"), run.model.thresholds[0]["threshold"], run.model.profile)
    return {"serving_default": main, **signatures, "verify": verify}


def check_requests(run: DebiasRun, with_encoder: bool) -> release.CheckRequests:
    groups = run.model.needed_groups[:2] or None
    with_groups = {"group": np.array(groups, object)} if groups else {}

    def outputs(rows: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(("probe", "gallery"), sides(rows), strict=True))

    inputs = embeddings = {"embedding": run.sample_embeddings(), **with_groups}
    rows = rows_of_embeddings = run.remedy.rows(embeddings["embedding"], groups)
    if with_encoder:
        inputs = {"image_bytes": release.synthetic_files(), **with_groups}
        rows = run.model.embed(release.pixels_of(inputs["image_bytes"]), AS_THEY_ARE, groups).rows
    sample = release.CheckRequests.of_two_faces(inputs, rows, outputs(rows), run.model.metric)
    sample.add("embeddings", embeddings, outputs(rows_of_embeddings))
    return sample


def write_saved_model(run: DebiasRun, with_encoder: bool, folder: Path) -> None:
    root = tf.Module()
    if with_encoder:
        root.encoder = _loaded(run.model.encoder)
    tf.saved_model.save(root, str(folder), signatures=_signatures(run, with_encoder))
