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
class ProviderSettings(Settings):
    provider: str | None = setting(
        None,
        "Run the networks in ONNX Runtime, with this execution provider, such as cpu or cuda. Default: the "
        "processor, in whichever runtime is fastest.",
    )
    threads: int | None = setting(
        None,
        "The threads that read faces, and those that run the encoder. Default: one for each core.",
        at_least=1,
        below=1025,
    )


@dataclasses.dataclass(frozen=True)
class RuntimeSettings(ProviderSettings):
    precision: str | None = setting(
        None,
        "An ONNX encoder's arithmetic. auto takes bfloat16 if the processor has it and the vectors stay "
        "close to float32's. Default: auto, but float32 for verify, which starts sooner with it.",
        choices=("auto", "float32"),
    )


AS_WRITTEN = RuntimeSettings(provider=_CPU)  # The reference for every other way of running a file.


def open_session(model: Path | bytes, settings: ProviderSettings = AS_WRITTEN) -> Any:
    provider = _provider(settings.provider or _CPU)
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
