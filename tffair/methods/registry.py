"""The names that `--method` and `--backbone` take, ours and the plug-ins'.

To add a method, subclass `base.Method` in a new module of tffair/methods, or `heads.Head` if it is an
identity loss. Then add it at the end of `METHODS`. The fields of its `SETTINGS` become flags by themselves.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import tensorflow as tf

from tffair import discovery
from tffair.errors import InputError
from tffair.methods import heads
from tffair.methods.adaface import AdaFace
from tffair.methods.base import Method
from tffair.methods.cifp import Cifp
from tffair.methods.dal.method import Dal
from tffair.methods.distil import Distil
from tffair.methods.gac.method import Gac
from tffair.methods.rlrbn.margins import MRbn
from tffair.methods.rlrbn.method import RlRbn
from tffair.models.backbones import BACKBONES, Backbone

M = TypeVar("M", bound=type[Method])
F = TypeVar("F", bound=Callable[[tf.Tensor], tf.Tensor])

METHODS: dict[str, type[Method]] = {
    "softmax": heads.Softmax,
    "nsoftmax": heads.NormalisedSoftmax,
    "cosface": heads.CosFace,
    "arcface": heads.ArcFace,
    "triplet": heads.Triplet,
    "adaface": AdaFace,
    "cifp": Cifp,
    "gac": Gac,
    "mrbn": MRbn,
    "rlrbn": RlRbn,
    "dal": Dal,
    "distil": Distil,
}
DEFAULT_HEAD = "cosface"

# These names were free in the first release, so a plug-in that uses one replaces our part.
_REPLACEABLE = ("adaface", "cifp", "distil", "mobilefacenet")
_BUILT_IN = tuple(name for name in METHODS if name not in _REPLACEABLE)


def register_method(name: str) -> Callable[[M], M]:
    """Decorates a subclass of `Method`, which `--method=name` then adds to a run."""
    return _registering(name, Method, discovery.caller())


def register_head(name: str) -> Callable[[M], M]:
    """Decorates a subclass of `Head`, which `--method=name` then makes a run's identity loss."""
    return _registering(name, heads.Head, discovery.caller())


def register_backbone(name: str, height: int = 112, width: int = 112) -> Callable[[F], F]:
    """Decorates a function that connects Keras layers, from scaled images [B, H, W, 3] to features [B, ...].

    `height` and `width` are the input's, unless `--image_size` scales them.
    """
    module = discovery.caller()

    def register(connect: F) -> F:
        _claim("backbone", name, module, BACKBONES)
        BACKBONES[name] = Backbone(connect, height, width)
        return connect

    return register


def _registering(name: str, base: type[Method], module: str) -> Callable[[M], M]:
    def register(method: M) -> M:
        if base not in getattr(method, "__mro__", ()):
            raise InputError(f"To be registered as {name!r}, {method!r} must subclass {base.__name__}.")
        method.SETTINGS.options()  # Faulty settings are refused here, where the traceback shows the plug-in.
        _claim("method", name, module, METHODS)
        METHODS[name] = method
        return method

    return register


def _claim(flag: str, name: str, module: str, taken: Mapping[str, object]) -> None:
    discovery.claim(flag, name, module, is_taken=name in taken and name not in _REPLACEABLE)


def modules_for(methods: Sequence[str], backbone: str) -> dict[str, str]:
    """The plug-ins that a run with these parts needs."""
    return discovery.modules_for([*(f"--method={name}" for name in methods), f"--backbone={backbone}"])


def complete(names: Sequence[str]) -> tuple[str, ...]:
    """Returns a run's one head, and then its other methods.

    Checkpoints store the optimiser's state in this order, so it depends neither on the order of `names` nor
    on that of registration: our methods come first, and then the plug-ins' by name.
    """
    ordered = [name for name in _BUILT_IN if name in names] + sorted(set(names) - set(_BUILT_IN))
    named_heads = [name for name in ordered if issubclass(METHODS[name], heads.Head)]
    if len(named_heads) > 1:
        raise InputError(
            f"--method names {' and '.join(named_heads)}, but a run has one identity loss. Choose one."
        )
    chosen = (*(named_heads or [DEFAULT_HEAD]), *(name for name in ordered if name not in named_heads))
    for name in chosen:
        if reason := METHODS[name].refuse([METHODS[other] for other in chosen if other != name]):
            raise InputError(f"--method={','.join(names)} cannot use {name}: {reason}.")
    return chosen
