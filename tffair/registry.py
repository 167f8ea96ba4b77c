"""The names that `--method` and `--backbone` take, ours and the plug-ins'."""

import inspect
import re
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
from tffair.methods.gac.method import Gac
from tffair.methods.rlrbn.method import RlRbn
from tffair.methods.rlrbn.mrbn import MRbn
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
}
DEFAULT_HEAD = "cosface"
# For each flag that plug-ins extend, such as "--method=centre", the module that registered it.
MODULES: dict[str, str] = {}

# The first release left these names free, so a plug-in may take them over.
_YIELDED = ("adaface", "cifp", "mobilefacenet")
_BUILT_IN = tuple(name for name in METHODS if name not in _YIELDED)


def register_method(name: str) -> Callable[[M], M]:
    """Decorates a subclass of `Method`, which `--method=name` then adds to a run."""
    return _registering(name, Method, _caller())


def register_head(name: str) -> Callable[[M], M]:
    """Decorates a subclass of `Head`, which `--method=name` then makes a run's identity loss."""
    return _registering(name, heads.Head, _caller())


def register_backbone(name: str, height: int = 112, width: int = 112) -> Callable[[F], F]:
    """Decorates a function that connects Keras layers, from scaled images [B, H, W, 3] to features [B, ...].

    `height` and `width` are the input's, unless `--image_size` scales them.
    """
    module = _caller()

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


def _caller() -> str:
    """The module that called the function which asks."""
    return inspect.stack(0)[2].frame.f_globals.get("__name__", "__main__")


def _claim(flag: str, name: str, module: str, taken: Mapping[str, object]) -> None:
    """A module may register a name again, as it does when a notebook reloads it."""
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
        raise InputError(
            f"A {flag}'s name takes lower-case letters, digits, _ and -, and {name!r} does not fit."
        )
    if (
        name in taken
        and (owner := MODULES.get(f"--{flag}={name}", module if name in _YIELDED else "tffair")) != module
    ):
        raise InputError(
            f"{module} registers --{flag}={name}, which {owner} already has. Choose another name."
        )
    MODULES[f"--{flag}={name}"] = module


def modules_for(methods: Sequence[str], backbone: str) -> dict[str, str]:
    """The entries of `MODULES` that a run with these parts needs."""
    parts = [*(f"--method={name}" for name in methods), f"--backbone={backbone}"]
    return {part: MODULES[part] for part in parts if part in MODULES}


def require(modules: Mapping[str, str], user: str) -> None:
    """Imports those of a run's `modules` whose parts are not registered yet, or says what `user` lacks."""
    discovery.load_plugins()
    for part, module in modules.items():
        problem = "it no longer registers that name"
        if part not in MODULES:
            try:
                discovery.import_plugin(module)
            except ImportError as error:
                problem = str(error)
        if part not in MODULES:
            raise InputError(
                f"{user} needs {part} from the plug-in {module}, which is missing: {problem}. "
                "Install the plug-in, or name its module or file with --plugins."
            )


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
