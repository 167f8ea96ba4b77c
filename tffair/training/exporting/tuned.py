"""Fine-tunes an ONNX encoder for `debias --effort=tune`, and writes it as an ONNX file of the same kind."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from tffair.console import say
from tffair.data.index import Index
from tffair.deploy.exporting.formats import require_close
from tffair.images.faces import FaceSettings
from tffair.images.unreadable import require_readable
from tffair.inference.face_model import FaceModel
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.opening import open_model
from tffair.inference.settings import ForeignSettings, ModelSettings
from tffair.matching.metrics import COSINE, EUCLIDEAN
from tffair.models.encoder import Encoder
from tffair.models.preprocessing import fit_and_scale
from tffair.tf32 import without_tf32
from tffair.training import devices, loop
from tffair.training.exporting.folding import fold
from tffair.training.exporting.onnx_encoder import convert_function, from_insightface
from tffair.training.job import prepare_job
from tffair.training.request import TrainRequest

# Chosen on BFW's fitting people. The rate is a compromise between dlib's best and MobileFaceNet's lower one.
RECIPE: dict[str, Any] = {
    "method": "distil",
    "compare": "centres",
    "scale": 16,
    "margin": 0.3,
    "learning_rate": 0.003,
    "batch_size": 32,
    "images_per_person": 1,
    "max_images": 0,
    "keep": "last",
    "augment_shift": 0.012,
    "augment_zoom": 0.025,
    "augment_rotation": 2.5,
    "augment_colour": 0.15,
    "augment_blur": 0.25,
    "augment_cover": 0.1,
}
_PASSES = 6
_MOST_STEPS = 600  # A choice that keeps the training to minutes on a CPU.


@without_tf32()
def fine_tuned(
    file: Path, opening: ModelSettings, faces: FaceSettings, people: Index, seed: int, folder: Path
) -> FaceModel:
    """Trains on the train split of `people`. The model lasts as long as the scratch `folder`."""
    train = people.split("train")
    require_readable(train.files())
    steps = min(max(_PASSES * len(train) // RECIPE["batch_size"], 1), _MOST_STEPS)
    metric = opening.named_metric or COSINE
    flags = {
        **RECIPE,
        **ForeignSettings.from_flags(opening.as_flags()).changed(),
        "init": file,
        "data": "the fitting people",
        "metric": (EUCLIDEAN if metric is EUCLIDEAN else COSINE).name,
        "aligned": faces.align is False,
        "epochs": 1,
        "steps_per_epoch": steps,
        "split": "val",
        "seed": seed,
    }
    request = TrainRequest.of(folder / "run", flags)
    strategy = devices.make_strategy(request.hardware, RECIPE["batch_size"])
    tf.config.experimental.enable_op_determinism()
    job = prepare_job(request.recipe, people)
    request.run.path.mkdir(exist_ok=True)
    say(f"Fine-tuning the encoder on {len(train.names('identity')):,} people, for {steps} steps.")
    # The val people judge the result later, so the loop need not measure them.
    encoder = loop.fit(dataclasses.replace(job, index=job.train), request.run, strategy, xla=False)
    fed = dataclasses.replace(opening, **dataclasses.asdict(ForeignSettings()))
    return _as_onnx(encoder, folder / file.name, fed)


def _as_onnx(encoder: Encoder, file: Path, opening: ModelSettings) -> FaceModel:
    """Unlike an export of `train`, it keeps the embeddings' lengths, which a remedy can use."""
    size = encoder.settings.input_size
    standardiser = encoder.standardiser
    assert standardiser is not None

    def embed(images: tf.Tensor) -> tf.Tensor:
        return standardiser.undo(encoder(images)["embedding"])

    faces = synthetic_faces(1, 2)
    expected = embed(fit_and_scale(np.array(faces), size)).numpy()
    fold(encoder)
    spec = tf.TensorSpec([None, 3, *size], name="image")
    onnx.save(convert_function(lambda images: embed(from_insightface(images)), spec), file)
    single = open_model(file, dataclasses.replace(opening, mirror="none", provider="cpu"))
    require_close("output", single.encoder.embed(faces), expected)
    return open_model(file, opening)
