"""Checks a .keras file for code before Keras opens it.

Even in its safe mode, Keras 2 imports any module that a file names, calls any of TensorFlow's functions, and
unpickles weights. So a file may name only Keras's own parts of a network, and those that the user has loaded.
"""

import importlib
import json
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from tffair import discovery

_KERAS = ("keras", "tf_keras")
# Where Keras defines the parts of a network, and the functions that they may apply.
_PARTS = re.compile(
    r"(tf_)?keras\.src\.(activations|applications|backend|constraints|dtype_policies|engine|initializers|layers"
    r"|legacy\.layers|mixed_precision|models|ops|regularizers)\b"
)
_FUNCTIONS = re.compile(r"(tf_)?keras\.src\.(activations|ops)\b")
_SPECS = ("TensorSpec", "RaggedTensorSpec", "SparseTensorSpec")
# Keras's layers that run what their settings name: an attribute, an operation, or another file.
_RUNNERS = (
    "ClassMethod",
    "InstanceMethod",
    "InstanceProperty",
    "TensorFlowOpLayer",
    "TFSMLayer",
    "TorchModuleWrapper",
)
# Where TensorFlow defines its arithmetic, which Keras 2 stores by name for an expression such as `x / 255`.
_ARITHMETIC = re.compile(
    r"tensorflow\.python\.(framework\.(ops|tensor_conversion)$"
    r"|ops\.(gen_)?(array|bitwise|clip|image|linalg|manip|math|nn|random|sort|special_math|tensor_\w+_overrid))"
)


def code_in(archive: zipfile.ZipFile, keras: Any) -> str | None:
    """The first thing in the file that `keras` would run and the user has not loaded, in words."""
    if any(name.endswith(".npz") for name in archive.namelist()):
        return "weights that may be pickled"
    for entry in _entries(json.loads(archive.read("config.json"))):
        if code := _code_of(entry, keras):
            return code
    return None


def _entries(config: Any) -> Iterator[Mapping[str, Any]]:
    """Every mapping in it, but for those on training, which are not loaded."""
    config["compile_config"] = None
    waiting = [config]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value


def _code_of(entry: Mapping[str, Any], keras: Any) -> str | None:
    kind = entry.get("class_name")
    if kind == "__lambda__" or any(key.endswith("_type") and entry[key] == "lambda" for key in entry):
        return "a Python lambda"
    if kind in _RUNNERS:
        return f"the layer {kind}"
    symbol = entry.get("function")
    if isinstance(symbol, str) and not _is_arithmetic(symbol):
        return f"the function tf.{symbol}"
    if "class_name" not in entry or "config" not in entry or not entry.get("module"):
        return None  # Without a module, Keras looks only among its own layers and the registered ones.

    module = entry["module"]
    if kind == "__typespec__":
        is_spec = module.startswith("tensorflow.python.") and module in sys.modules
        return None if is_spec and entry["spec_name"] in _SPECS else f"{module}.{entry['spec_name']}"
    name = entry["config"] if kind == "function" else kind
    registered_name = name if kind == "function" else entry.get("registered_name", kind)
    if keras.saving.get_registered_object(registered_name) is not None:
        return None
    if kind == "function" and module == "builtins":  # That is how Keras names its activations.
        is_builtin = vars(sys.modules[module]).keys() & {name, entry.get("registered_name")}
        return f"{module}.{name}" if is_builtin or "." in name else None
    return None if _is_allowed(module, name, keras) else f"{module}.{name}"


def _is_allowed(module: str, name: str, keras: Any) -> bool:
    package, dot, rest = module.partition(".")
    if package in _KERAS:
        found = _of_keras(keras.__name__ + dot + rest, name)
        homes = _PARTS if isinstance(found, type) else _FUNCTIONS
        return found is not None and found.__name__ not in _RUNNERS and bool(homes.match(found.__module__))
    if module not in (*discovery.LOADED, "__main__") or module not in sys.modules:
        return False
    found = vars(sys.modules[module]).get(name)
    is_its_own = getattr(found, "__module__", None) == module
    return is_its_own and (module != "__main__" or hasattr(found, "from_config"))


def _of_keras(module: str, name: str) -> Any:
    """A class or a function, or None."""
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None
    return found if callable(found) and hasattr(found, "__name__") else None


def _is_arithmetic(symbol: str) -> bool:
    """A name that TensorFlow does not know is harmless: it is a registered function's, or an error."""
    from tensorflow.python.util.tf_export import get_symbol_from_name

    function = get_symbol_from_name(symbol)
    return function is None or bool(_ARITHMETIC.match(getattr(function, "__module__", "")))
