"""A debias run as a SavedModel: from images if the encoder can go inside, and otherwise from embeddings."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.matching.metrics import sides
from tffair.serving import release
from tffair.serving.foreign import ForeignEncoder
from tffair.serving.remedied.run import DebiasRun
from tffair.serving.saved_model import OPS, Spec, traced, verifying


def _signatures(run: DebiasRun, with_encoder: bool) -> dict[str, Any]:
    told: dict[str, Spec] = {"group": ([None], tf.string)} if run.told else {}
    width = run.metadata["remedy"]["dimensions"]

    def of_embeddings(embedding: tf.Tensor, group: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        one_hot = None
        if group is not None:
            matches = group[:, None] == [*run.told, ""]
            known = tf.reduce_all(tf.reduce_any(matches, axis=1))
            with tf.control_dependencies(
                [tf.Assert(known, [f"A group must be empty or one of: {', '.join(run.told)}."])]
            ):
                one_hot = tf.cast(matches[:, :-1], tf.float32)
        probe, gallery = run.remedy.faces(tf.ensure_shape(embedding, [None, width]), one_hot, OPS).sides(OPS)
        return {"probe": tf.identity(probe), "gallery": tf.identity(gallery)}

    def of_bytes(image_bytes: tf.Tensor, **group: tf.Tensor) -> dict[str, tf.Tensor]:
        return of_embeddings(run.encoder.traced(image_bytes), **group)

    def of_pixels(image: tf.Tensor, **group: tf.Tensor) -> dict[str, tf.Tensor]:
        encoded = tf.map_fn(lambda each: tf.io.encode_png(each, 0), image, fn_output_signature=tf.string)
        return main(image_bytes=encoded, **group)

    main = traced(of_embeddings, embedding=([None, width], tf.float32), **told)
    signatures = {"embeddings": main}
    if with_encoder:
        main = traced(of_bytes, image_bytes=([None], tf.string), **told)
        signatures["pixels"] = traced(of_pixels, image=([None, None, None, 3], tf.uint8), **told)
    verify = verifying(main, ("probe", "gallery"), run.thresholds[0]["threshold"], run.profile)
    return {"serving_default": main, **signatures, "verify": verify}


def _sample(run: DebiasRun, with_encoder: bool) -> release.Sample:
    groups = run.told[:2] or None
    told = {"group": np.array(groups, object)} if groups else {}
    inputs = {"embedding": run.sample_embeddings(), **told}
    rows = run.remedy.rows(inputs["embedding"], groups)
    asked = {"embeddings": (inputs, rows)}
    if with_encoder:
        image_bytes, pixels = release.drawn_faces(112, 96)
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, str(n)) for n in range(len(image_bytes))]
            for file, content in zip(files, image_bytes, strict=True):
                file.write_bytes(content)
            inputs, rows = {"image_bytes": image_bytes, **told}, run.embed(list(map(str, files)), groups)
        asked["pixels"] = {"image": pixels, **{name: each[1:] for name, each in told.items()}}, rows[1:]
    asked["serving_default"] = inputs, rows
    requests = {name: each[0] for name, each in asked.items()}
    expected = {
        name: dict(zip(("probe", "gallery"), sides(each[1]), strict=True)) for name, each in asked.items()
    }
    requests["verify"] = {
        f"{name.removesuffix('_bytes')}_{side}": each[[n]]
        for name, each in inputs.items()
        for n, side in enumerate("ab")
    }
    expected["verify"] = {"score": run.metric.rowwise(rows[:1], rows[1:])}
    return release.Sample(requests, expected)


def write_saved_model(run: DebiasRun, with_encoder: bool, folder: Path) -> None:
    """With warm-up requests. It is checked against the run, as the server would load it."""
    root, sample = tf.Module(), _sample(run, with_encoder)
    if with_encoder:
        root.encoder = (
            run.encoder.graph.parts if isinstance(run.encoder, ForeignEncoder) else run.encoder.model
        )
    tf.saved_model.save(root, str(folder), signatures=_signatures(run, with_encoder))
    (folder / release.WARM_UP).parent.mkdir()
    release.write_warm_up(folder, sample.requests)
    release.verify_as_served(folder, sample)
