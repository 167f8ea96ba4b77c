"""ONNX Runtime, as encoders and detectors use it."""

import dataclasses
from pathlib import Path
from typing import Any

import onnxruntime

from tffair import storage
from tffair.errors import InputError
from tffair.settings import Settings, setting

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
# Both builds unpack into one folder, so no extra can install the second beside the first.
_INSTALL_CUDA = "To get it: pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'"
_FATAL_ONLY = 4  # ONNX Runtime's highest severity. Its errors reach us as exceptions.


@dataclasses.dataclass(frozen=True)
class ProviderSettings(Settings):
    provider: str | None = setting(
        None,
        "Run the networks in ONNX Runtime, with this execution provider, such as cpu or cuda. Default: the "
        "processor, in whichever runtime is fastest.",
    )
    threads: int | None = setting(
        None,
        "How many threads read faces, and how many run the encoder. Default: one for each core.",
        at_least=1,
        below=1025,
    )


@dataclasses.dataclass(frozen=True)
class RuntimeSettings(ProviderSettings):
    precision: str | None = setting(
        None,
        "The precision of an ONNX encoder. auto takes bfloat16 if the processor has it and the embeddings "
        "stay close to float32's. Default: auto, but float32 for debias and verify.",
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
    provider_options = {}
    if provider == _CUDA:
        onnxruntime.preload_dlls()  # NVIDIA's packages put their libraries where the loader does not look.
        provider_options["use_tf32"] = "0"  # It would move the vectors, without the check that bfloat16 has.
    try:
        session = onnxruntime.InferenceSession(
            model, options, [provider], [provider_options], enable_fallback=False
        )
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
    advice = f" {_INSTALL_CUDA}" if name.lower().startswith("cuda") else ""
    raise InputError(
        f"--provider={name} is not in this ONNX Runtime, which has: {', '.join(available)}.{advice}"
    )
