"""A method: pulls each embedding towards a learned centre for its person. It joins any head.

tffair train --plugins=examples/centre_loss.py --method=arcface,centre --centre_weight=0.02
"""

import dataclasses

import tensorflow as tf

from tffair.plugins import Method, Settings, Setup, global_mean, keras, register_method, setting


@dataclasses.dataclass(frozen=True)
class CentreSettings(Settings):
    PREFIX = "centre_"

    weight: float = setting(0.01, "Weight of the centre loss.", at_least=0)


@register_method("centre")
class CentreLoss(Method):
    SETTINGS = CentreSettings

    def prepare(self, setup: Setup) -> list[str]:
        self.people = len(setup.train.names("identity"))
        return []  # Notes for the user would go here.

    def build(self, embedding_size: int) -> None:
        centres = keras.layers.Embedding(self.people, embedding_size, dtype="float32", name="centres")
        centres(tf.zeros(1, tf.int32))  # The first call makes the weights.
        self.layers = [centres]  # They are trained and saved with the run, but not exported.

    def loss(
        self, features: dict[str, tf.Tensor], batch: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        offsets = features["embedding"] - self.layers[0](batch["identity"])
        loss = global_mean(tf.reduce_sum(tf.square(offsets), axis=1)) / 2
        return self.settings.weight * loss, {"centre_loss": loss}  # The second goes to history.csv.
