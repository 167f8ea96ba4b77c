"""What the machine can do: its fastest safe arithmetic, and what is wrong with its GPUs."""

import os
import platform
import re
import subprocess
from pathlib import Path

import tensorflow as tf

from tffair.layers import onednn
from tffair.notes import Note

_CPU_INFO = Path("/proc/cpuinfo")
_BFLOAT16_INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}
_DRIVER_SECONDS = 20  # A broken driver can hang nvidia-smi. A generous choice.
# The tensor cores of Volta, and of Ampere.
_FIRST_WITH_FLOAT16 = (7, 0)
_FIRST_WITH_BFLOAT16 = (8, 0)


def _cards() -> dict[str, tuple[int, int]]:
    """The compute capability of each kind of GPU that TensorFlow sees. Only NVIDIA's have one."""
    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return {each.get("device_name", "GPU"): each.get("compute_capability") or (0, 0) for each in details}


def best_precision() -> str:
    if cards := _cards():
        if (oldest := min(cards.values())) >= _FIRST_WITH_BFLOAT16:
            return "mixed_bfloat16"
        return "mixed_float16" if oldest >= _FIRST_WITH_FLOAT16 else "float32"
    return "mixed_bfloat16" if _BFLOAT16_INSTRUCTIONS & onednn.instructions() else "float32"


def describe() -> str:
    """The GPUs and their software, or else the processor."""
    if not (cards := _cards()):
        listed = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
        name = re.search(r"^model name\s*: (.+)", listed, re.MULTILINE)
        return name[1] if name else platform.machine()
    build = tf.sysconfig.get_build_info()
    drivers = re.findall(r"^[\d.]+$", _ask_driver("--query-gpu=driver_version", "--format=csv"), re.MULTILINE)
    parts = [f"{name} (compute capability {major}.{minor})" for name, (major, minor) in cards.items()]
    parts += [f"driver {version}" for version in drivers[:1]]
    if "cuda_version" in build:
        parts.append(f"TensorFlow built for CUDA {build['cuda_version']} and cuDNN {build['cudnn_version']}")
    return ", ".join(parts)


def gpu_notes() -> list[str]:
    """What TensorFlow says only in its own log, which is hidden."""
    if not (cards := _cards()):
        return [
            Note(
                "gpu_unused",
                f"This machine has a GPU ({name}), but TensorFlow cannot use it, so the run is on the CPU. "
                "On Linux, pip install 'tffair[gpu]' adds CUDA. TF_CPP_MIN_LOG_LEVEL=0 shows the cause.",
            )
            for name in _installed_cards()[:1]
        ]
    names = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", [])
    built = [divmod(int(re.sub(r"\D", "", name)), 10) for name in names]  # sm_75 is (7, 5).
    # A card runs the kernels of its own generation, up to its own minor version.
    return [
        Note(
            "gpu_without_kernels",
            f"TensorFlow {tf.__version__} has no kernels built for {name} (compute capability "
            f"{major}.{minor}). It compiles them first, which can take half an hour without any output, and "
            "may fail. On Python 3.12 or later, tffair takes the newest TensorFlow.",
        )
        for name, (major, minor) in cards.items()
        if built and not any((major, 0) <= each <= (major, minor) for each in built)
    ]


def _installed_cards() -> list[str]:
    """As NVIDIA's driver lists them, unless the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    return re.findall(r"^GPU \d+: (.+?) \(UUID", _ask_driver("--list-gpus"), re.MULTILINE)


def _ask_driver(*arguments: str) -> str:
    try:
        command = ["nvidia-smi", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=_DRIVER_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):  # It is not installed, or it hangs.
        return ""
