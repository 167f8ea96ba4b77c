"""Everything that differs between the two stacks. It loads TensorFlow only when it is asked for a library.

Python 3.10 and 3.11 have TensorFlow 2.15 and its own Keras. Later ones have the current TensorFlow, on which
the same Keras 2 is the package `tf_keras`.
"""

import atexit
import contextlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any

from tffair import privacy
from tffair.errors import TffairError

IS_CURRENT = sys.version_info >= (3, 12)
LIBRARIES = ("tensorflow", "tf-keras" if IS_CURRENT else "keras", "tensorflow-addons", "tf-agents", "numpy")
_ADD_AGENTS = "pip install --no-deps tf-agents==0.19.0 gym==0.23.0"

keras: Any


def __getattr__(name: str) -> Any:
    if name != "keras":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("tf_keras" if IS_CURRENT else "keras")


def configure() -> None:
    """Sets what the libraries read once, on import."""
    privacy.stop_telemetry()
    privacy.keep_files_in_our_cache()
    atexit.register(privacy.remove_autographs_bytecode)
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Without it, its faster CPU kernels are off on AMD.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or it takes all of a GPU's memory at once.
    if IS_CURRENT:
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # TF-Agents takes its Keras from `tf.keras`.


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for name in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def addons() -> Any:
    """TensorFlow Addons, or None where it does not exist."""
    if IS_CURRENT or importlib.util.find_spec("tensorflow_addons") is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Its end-of-life notice.
        return importlib.import_module("tensorflow_addons")


def logistic_regression(penalty: float, **options: Any) -> Any:
    """scikit-learn's, whose version 1.10 replaces C with its inverse."""
    model = importlib.import_module("sklearn.linear_model").LogisticRegression
    strength = {"alpha": penalty} if "alpha" in inspect.signature(model).parameters else {"C": 1 / penalty}
    return model(**strength, **options)


def require_tensorflow(user: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise TffairError(
            f"{user} needs TensorFlow, which is not installed. Install tffair with its dependencies, or use "
            "an ONNX file."
        )


def require_converter(user: str) -> None:
    """For writing a Keras encoder as an ONNX file."""
    require_tensorflow(user)
    if importlib.util.find_spec("tf2onnx") is None:
        raise TffairError(f"{user} needs the onnx extra: pip install 'tffair[onnx]'.")


def require_agents(purpose: str) -> None:
    if any(importlib.util.find_spec(name) is None for name in ("tf_agents", "gym")):
        raise TffairError(f"{purpose} needs TF-Agents, which is not installed. Add it with: {_ADD_AGENTS}")


def require_one_keras(purpose: str) -> None:
    if importlib.import_module("tensorflow").keras.Model is not __getattr__("keras").Model:
        raise TffairError(
            f"{purpose} needs tf.keras to be Keras 2, and this process has chosen Keras 3. "
            "Import tffair before TensorFlow, or set TF_USE_LEGACY_KERAS=1."
        )
