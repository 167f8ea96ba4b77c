"""Trains your own Keras 3 model with tffair's layers on synthetic faces, saves it, and loads it again.

Choose the back end with KERAS_BACKEND=tensorflow, jax or torch.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person
from tffair.layers import keras3 as layers

PEOPLE = 30
PHOTOGRAPHS = 10
GROUPS = 3
SIDE = 24


@keras.saving.register_keras_serializable("example")
class Decorrelation(keras.layers.Layer):
    """Adds the squared correlation of its two inputs to the loss, and passes the first one on.

    In DAL an adversary moves the projections. Here they stay where they start.
    """

    def build(self, input_shape: Any) -> None:
        self.correlation = layers.BatchCanonicalCorrelation(trainable=False)
        self.correlation.build(input_shape)

    def call(self, parts: Any) -> Any:
        self.add_loss(keras.ops.square(self.correlation(parts)))
        return parts[0]


def make_model() -> keras.Model:
    image = keras.Input((SIDE, SIDE, 3))
    person = keras.Input((), dtype="int32")
    group = keras.Input((), dtype="int32")
    maps = keras.layers.Rescaling(1 / 127.5, -1)(image)
    for filters in (8, 16):
        maps = layers.AdaptiveConv2D(filters, GROUPS, stride=2, neutral=True)([maps, group])
        maps = keras.layers.ReLU()(layers.BatchNorm()(maps))
        maps = layers.ChannelGate(GROUPS, neutral=True)([maps, group])
    features = layers.BatchNorm()(keras.layers.Dense(32)(keras.layers.Flatten()(maps)))
    embedding = Decorrelation(name="embedding")(list(layers.ResidualFactorisation()(features)))
    logits = layers.CosFaceHead(PEOPLE, scale=16, margin=0.1, groups=GROUPS)(embedding, person, group)
    return keras.Model([image, person, group], logits)


def main(file: Path) -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    drawn = [draw_person(person % GROUPS, 0.5, PHOTOGRAPHS, rng) for person in range(PEOPLE)]
    images = np.concatenate([draw_photos(each, SIDE, rng) for each in drawn]).astype(np.float32)
    people = np.repeat(np.arange(PEOPLE, dtype=np.int32), PHOTOGRAPHS)
    inputs = [images, people, people % GROUPS]

    model = make_model()
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(inputs, people, batch_size=30, epochs=10, verbose=0).history["loss"]
    print(f"On {keras.backend.backend()}, the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")

    model.save(file)
    loaded = keras.models.load_model(file)
    difference = np.abs(loaded.predict(inputs, verbose=0) - model.predict(inputs, verbose=0)).max()
    print(f"The loaded model's logits differ by {difference:.1g}.")


if __name__ == "__main__":
    main(Path("own_model.keras"))
