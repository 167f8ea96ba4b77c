"""ONNX Runtime, as encoders and detectors use it."""

import dataclasses
from pathlib import Path
from typing import Any

import onnxruntime

from tffair import storage
from tffair.errors import InputError
from tffair.settings import Settings, setting

_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4


@dataclasses.dataclass(frozen=True)
class RuntimeSettings(Settings):
    provider: str = setting(_CPU, "ONNX Runtime's execution provider, such as CUDAExecutionProvider or cuda.")
    threads: int | None = setting(
        None, "ONNX Runtime's threads for each network. Default: one for each core.", at_least=1, below=1025
    )


def open_session(model: Path | bytes, settings: RuntimeSettings = RuntimeSettings()) -> Any:
    provider = _provider(settings.provider)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = settings.threads or 0
    # A detector and an encoder take turns, and the idle one's threads must leave the cores to the other.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if isinstance(model, Path):
        storage.refuse_lfs_pointer(model)
    try:
        session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=False)
    except Exception as error:  # Its errors have no base class of their own.
        name = model if isinstance(model, Path) else "the network"
        raise InputError(f"Cannot load {name} as an ONNX model: {str(error).strip()}") from None
    if provider not in session.get_providers():
        raise InputError(f"ONNX Runtime could not start --provider={provider}. Check its drivers.")
    return session


def _provider(name: str) -> str:
    available = onnxruntime.get_available_providers()
    for provider in available:
        if provider.lower() in (name.lower(), f"{name.lower()}executionprovider"):
            return provider
    raise InputError(f"--provider={name} is not in this ONNX Runtime, which has: {', '.join(available)}.")
