"""Keeps the libraries from reporting to their makers, and from leaving files in the home folder.

They read these variables once, when they are imported. Every process that we start inherits them.
"""

import contextlib
import importlib.util
import os
import sys
from pathlib import Path

from tffair import storage
from tffair.console import printing
from tffair.notes import Note, say_notes


def stop_telemetry() -> None:
    # The user's program may have imported a library before tffair.
    if "onnxruntime" in sys.modules and not _is_set("ORT_DISABLE_TELEMETRY"):
        _stop_running_telemetry()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Xet is the Hub's other client for downloads. It has telemetry of its own, and logs to the home folder.
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")
    if (hub := sys.modules.get("huggingface_hub.constants")) is not None:
        for variable in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
            setattr(hub, variable, _is_set(variable))


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _stop_running_telemetry() -> None:
    """ONNX Runtime reports its own start while it is imported, and nothing can take that back."""
    sys.modules["onnxruntime"].disable_telemetry_events()
    text = (
        "ONNX Runtime was imported before tffair, so it may report its start to Microsoft. Its events about "
        "models are now off. To stop it all, import tffair first, or set ORT_DISABLE_TELEMETRY=1."
    )
    with printing():  # No call has been made yet that could ask for it.
        say_notes([Note("early_onnxruntime", text)])


def keep_files_in_our_cache() -> None:
    """A library for which the user has settings of their own keeps its folder, so that they still apply."""
    with contextlib.suppress(RuntimeError, OSError):  # A container's user may have no home folder.
        home = Path.home()
        config = Path(os.environ.get("XDG_CONFIG_HOME") or os.environ.get("LOCALAPPDATA") or home / ".config")
        for variable, name, usual_folders in (
            ("MPLCONFIGDIR", "matplotlib", [config / "matplotlib", home / ".matplotlib"]),
            ("KERAS_HOME", "keras", [home / ".keras"]),
            ("CUDA_CACHE_PATH", "cuda", [home / ".nv" / "ComputeCache"]),
        ):
            is_in_use = any(any(folder.glob("*")) for folder in usual_folders)
            if not is_in_use and not os.environ.get(variable):
                os.environ[variable] = str(storage.cache_folder() / name)


def remove_autographs_bytecode() -> None:
    """TensorFlow writes code to the temporary folder. It deletes that on exit, but leaves its bytecode."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__autograph_generated_file") and module.__file__:
            bytecode = Path(importlib.util.cache_from_source(module.__file__))
            with contextlib.suppress(OSError):
                bytecode.unlink()
                bytecode.parent.rmdir()  # Unless it has other files.
