import tensorflow as tf

from tffair.models.weights import named_weights
from tffair.stack import keras


class Excite(keras.layers.Layer):
    def build(self, shape):
        self.down, self.up = keras.layers.Dense(2), keras.Sequential([keras.layers.Dense(shape[-1])])
        self.scales = [self.add_weight(shape=[]) for _ in range(2)]

    def call(self, x):
        return self.up(self.down(x)) * self.scales[0] + self.scales[1]


class Holder(keras.Model):
    def __init__(self):
        super().__init__()
        self.gain, self.parts = tf.Variable(1.0, name="gain"), [Excite(), Excite(), keras.layers.PReLU()]

    def call(self, x):
        return self.gain * sum(part(x) for part in self.parts)


def test_every_nested_or_unnamed_weight_has_a_name_of_its_own_that_a_second_copy_shares():
    one, other = models = Holder(), Holder()
    for model in models:
        model(tf.zeros([1, 3]))
    named = named_weights([one])
    assert sorted(map(id, named.values())) == sorted(map(id, one.weights))
    assert {name: weight.shape for name, weight in named.items()} == {
        name: weight.shape for name, weight in named_weights([other]).items()
    }
    assert named["holder/excite#2/dense/kernel"] is one.parts[1].down.kernel
