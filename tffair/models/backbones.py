"""Convolutional backbones: scaled images [B, H, W, 3] to a normalised feature map.

Layer names are stored in checkpoints, so they never change. The IResNets' and MobileFaceNet's follow
insightface's.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from tffair.errors import InputError
from tffair.layers.activation import PReLU
from tffair.layers.affine import Bias, Standardise
from tffair.layers.normalisation import BatchNorm
from tffair.layers.substitutes import GroupedConv2D, MaxPool2D
from tffair.layers.winograd import Conv2D
from tffair.matching.metrics import Metric
from tffair.stack import keras

_WIDTHS = (64, 128, 256, 512)


def _conv(x: tf.Tensor, filters: int, name: str, size: int = 3, stride: int = 1) -> tf.Tensor:
    if size == 1 and stride > 1:
        # On some Intel CPUs, oneDNN's gradient of a strided 1x1 convolution writes outside its buffer.
        # A pool of one pixel subsamples several times faster than a slice.
        x = keras.layers.AveragePooling2D(1, stride, name=f"{name}.subsample")(x)
        stride = 1
    if stride > 1:
        # At stride 2, "same" pads an even side only at its end. The field's networks pad both ends.
        x = keras.layers.ZeroPadding2D(size // 2, name=f"{name}.pad")(x)
    padding = "valid" if stride > 1 else "same"
    return Conv2D(filters, size, stride, padding, use_bias=False, name=name)(x)


def _prelu(x: tf.Tensor, name: str) -> tf.Tensor:
    return PReLU(keras.initializers.Constant(0.25), shared_axes=[1, 2], name=name)(x)  # PyTorch's start.


def _iresnet_block(x: tf.Tensor, filters: int, stride: int, name: str, conv: Callable) -> tf.Tensor:
    y = conv(BatchNorm(name=f"{name}.bn1")(x), filters, f"{name}.conv1")
    y = _prelu(BatchNorm(name=f"{name}.bn2")(y), f"{name}.prelu")
    y = BatchNorm(name=f"{name}.bn3")(conv(y, filters, f"{name}.conv2", stride=stride))
    if stride > 1:
        x = BatchNorm(name=f"{name}.downsample.1")(_conv(x, filters, f"{name}.downsample.0", 1, stride))
    return keras.layers.Add(name=f"{name}.add")([x, y])


class Hooks:
    """The places at which a method may change a backbone while it is connected. This base changes nothing."""

    def conv(
        self, block: int, x: tf.Tensor, filters: int, name: str, stride: int = 1, size: int = 3
    ) -> tf.Tensor:
        """A convolution without bias, padded by `size // 2`, in a stage's block of that number."""
        return _conv(x, filters, name, size, stride)

    def after(self, site: str, x: tf.Tensor) -> tf.Tensor:
        """The maps that leave a site. A stage's name begins with "layer", and nothing bypasses its end.

        An IResNet has "image", "stem", "layer1" to "layer4", and the closing "bn2".
        """
        return x


NO_HOOKS = Hooks()


def _iresnet(
    x: tf.Tensor, hooks: Hooks = NO_HOOKS, *, blocks: Sequence[int], widths: Sequence[int]
) -> tf.Tensor:
    x = _conv(hooks.after("image", x), widths[0], "conv1")
    x = hooks.after("stem", _prelu(BatchNorm(name="bn1")(x), "prelu"))
    for stage, (count, filters) in enumerate(zip(blocks, widths, strict=True), start=1):
        for block in range(count):
            conv = functools.partial(hooks.conv, block)
            x = _iresnet_block(x, filters, 2 if block == 0 else 1, f"layer{stage}.{block}", conv)
        x = hooks.after(f"layer{stage}", x)
    return hooks.after("bn2", BatchNorm(name="bn2")(x))


def _dal_unit(x: tf.Tensor, filters: int, name: str) -> tf.Tensor:
    x = BatchNorm(name=f"{name}.bn")(_conv(x, filters, f"{name}.conv"))
    return keras.layers.ReLU(name=f"{name}.relu")(x)


def _dal64(x: tf.Tensor) -> tf.Tensor:
    """Four stages, each one unit and a 2x2 max-pool, then 3, 4, 10 and 3 residual blocks of three units."""
    for stage, (count, filters) in enumerate(zip((3, 4, 10, 3), _WIDTHS, strict=True), start=1):
        x = MaxPool2D(name=f"stage{stage}.pool")(_dal_unit(x, filters, f"stage{stage}.entry"))
        for block in range(count):
            y = x
            for unit in range(3):
                y = _dal_unit(y, filters, f"stage{stage}.{block}.{unit}")
            x = keras.layers.Add(name=f"stage{stage}.{block}.add")([x, y])
    return BatchNorm(name="bn")(x)


def _grouped(x: tf.Tensor, name: str, groups: int, stride: int = 1) -> tf.Tensor:
    x = keras.layers.ZeroPadding2D(1, name=f"{name}.pad")(x)
    return GroupedConv2D(x.shape[-1], groups, (3, 3), stride, name=name)(x)


def _mobile_unit(x: tf.Tensor, name: str, conv: Callable, linear: bool = False, **shape: int) -> tf.Tensor:
    """A convolution of that `shape`, a BatchNorm, and a PReLU unless it is `linear`."""
    x = BatchNorm(name=f"{name}.layers.1")(conv(x, name=f"{name}.layers.0", **shape))
    return x if linear else _prelu(x, f"{name}.layers.2")


def _mobilefacenet(x: tf.Tensor, hooks: Hooks = NO_HOOKS) -> tf.Tensor:
    """insightface's `mbf`. A method may replace the bottlenecks' 1x1 convolutions."""

    def bottleneck(x: tf.Tensor, block: int, inner: int, filters: int, name: str) -> tf.Tensor:
        pointwise = functools.partial(hooks.conv, block, size=1)
        y = _mobile_unit(x, f"{name}.layers.0", pointwise, filters=inner)
        y = _mobile_unit(y, f"{name}.layers.1", _grouped, groups=inner, stride=1 if block else 2)
        y = _mobile_unit(y, f"{name}.layers.2", pointwise, linear=True, filters=filters)
        return keras.layers.Add(name=f"{name}.add")([x, y]) if block else y

    x = _mobile_unit(hooks.after("image", x), "layers.0", _conv, filters=128, stride=2)
    x = hooks.after("stem", _mobile_unit(x, "layers.1", _grouped, groups=64))
    for stage, (entry, count, filters) in enumerate([(128, 4, 128), (256, 6, 256), (512, 2, 256)], start=1):
        x = bottleneck(x, 0, entry, filters, f"layers.{2 * stage}")
        for block in range(count):
            x = bottleneck(x, block + 1, filters, filters, f"layers.{2 * stage + 1}.layers.{block}")
        x = hooks.after(f"layer{stage}", x)
    x = _mobile_unit(x, "conv_sep", _conv, filters=512, size=1)
    x = GroupedConv2D(512, 512, x.shape[1:3], name="features.layers.0.layers.0")(x)
    return BatchNorm(name="features.layers.0.layers.1")(x)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network, and how it sits in an encoder.

    Attributes:
        takes_hooks: Whether `connect` accepts `Hooks` after its input.
        input_shape: That of one input, if it is not an image.
        metric: If it ends in an embedding of its own, how those are compared. It then has a layer
            `Standardise`.
        source: Makes the frozen encoder whose embeddings are its input.
        frozen_stages: How many of its first stages do not train.
    """

    connect: Callable[..., tf.Tensor]
    height: int = 112
    width: int = 112
    takes_hooks: bool = False
    input_shape: tuple[int, ...] | None = None
    metric: Metric | None = None
    source: Callable[[], keras.Model] | None = None
    frozen_stages: int = 0


def iresnet(blocks: Sequence[int], widths: Sequence[int] = _WIDTHS, side: int = 112) -> Backbone:
    return Backbone(functools.partial(_iresnet, blocks=blocks, widths=widths), side, side, takes_hooks=True)


BACKBONES = {
    "small": iresnet((1, 1, 1, 1), widths=(16, 32, 64, 128), side=48),
    "iresnet18": iresnet((2, 2, 2, 2)),
    "iresnet34": iresnet((3, 4, 6, 3)),
    "iresnet50": iresnet((3, 4, 14, 3)),
    "iresnet100": iresnet((3, 13, 30, 3)),
    "dal64": Backbone(_dal64, 112, 96),
    "mobilefacenet": Backbone(_mobilefacenet, takes_hooks=True),
}


def adapter(x: tf.Tensor, hooks: Hooks = NO_HOOKS, *, metric: Metric, units: int) -> tf.Tensor:
    """The network on frozen embeddings: x + [x, ReLU(x A + a)] W + b, where W and b start at zero.

    Its dense layers are 1x1 convolutions of a 1x1 map, so that methods can change them through `hooks`.
    """
    size = x.shape[-1]
    if not metric.is_distance:
        x = keras.layers.UnitNormalization(name="unit", dtype="float32")(x)
    x = both = keras.layers.Reshape((1, 1, size), name="map")(Standardise(metric.is_distance)(x))
    if units:
        hidden = Bias(name="hidden.bias")(hooks.conv(0, x, units, "hidden", size=1))
        both = keras.layers.Concatenate(name="both")([x, keras.layers.ReLU(name="hidden.relu")(hidden)])
    change = hooks.conv(0, both, size, "change", size=1)
    kernel = change._keras_history.layer.kernel
    kernel.assign(tf.zeros(kernel.shape))
    return hooks.after("layer", keras.layers.Add(name="add")([x, Bias(name="change.bias")(change)]))


class _Cutting(Hooks):
    """Changes nothing in the first `stages`. It then starts a second graph, and leaves that to `later`."""

    def __init__(self, stages: int, later: Hooks) -> None:
        self._stages = stages
        self._later = later
        self.passed = 0
        self.cut: tuple[tf.Tensor, tf.Tensor] | None = None

    def conv(
        self, block: int, x: tf.Tensor, filters: int, name: str, stride: int = 1, size: int = 3
    ) -> tf.Tensor:
        return (NO_HOOKS if self.cut is None else self._later).conv(block, x, filters, name, stride, size)

    def after(self, site: str, x: tf.Tensor) -> tf.Tensor:
        self.passed += site.startswith("layer")
        if self.cut is None and self.passed == self._stages:
            self.cut = x, keras.Input(x.shape[1:])
            x = self.cut[1]
        return x if self.cut is None else self._later.after(site, x)


def connect(
    network: Backbone, size: tuple[int, int], hooks: Hooks = NO_HOOKS, also: Sequence[tf.Tensor] = ()
) -> tuple[keras.Model | None, keras.Model]:
    """Returns the frozen front, if any, and the part that trains, which `also` takes the hooks' inputs."""
    first = keras.Input(network.input_shape or (*size, 3))
    if network.frozen_stages:
        cutting = _Cutting(network.frozen_stages, hooks)
        last = network.connect(first, cutting)
        if cutting.cut is None:
            raise InputError(
                f"--freeze_stages must be at most {cutting.passed}, the stages of this backbone."
            )
        front = keras.Model(first, cutting.cut[0], name="front")
        first = cutting.cut[1]
    else:
        last = network.connect(first) if hooks is NO_HOOKS else network.connect(first, hooks)
        # It comes second, so that an adapter draws the starting weights that it would on saved embeddings.
        front = None if network.source is None else network.source()
    if front is not None:
        front.trainable = False
    return front, keras.Model((first, *also) if also else first, last, name="backbone")
