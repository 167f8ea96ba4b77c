import sys

import pytest
import tensorflow as tf

from tffair.layers import onednn
from tffair.training import hardware
from tffair.training.recipe import Recipe


@pytest.fixture
def cards(monkeypatch):
    def plug_in(*capabilities):
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: list(capabilities))
        monkeypatch.setattr(
            tf.config.experimental,
            "get_device_details",
            lambda each: {"device_name": f"Card {each[0]}", "compute_capability": each},
        )

    return plug_in


@pytest.mark.parametrize(
    ("gpus", "flags", "precision"),
    [
        ([], "avx2 avx512f", "float32"),
        ([], "avx2 avx512_bf16", "mixed_bfloat16"),
        ([], "amx_bf16", "mixed_bfloat16"),
        ([(6, 1)], "amx_bf16", "float32"),
        ([(7, 5), (9, 0)], "", "mixed_float16"),
        ([(8, 0)], "", "mixed_bfloat16"),
    ],
)
def test_auto_takes_what_the_hardware_has(gpus, flags, precision, cards, tmp_path, monkeypatch):
    cards(*gpus)
    monkeypatch.setattr(onednn, "_CPU_INFO", tmp_path / "cpu")
    monkeypatch.setattr(onednn, "instructions", onednn.instructions.__wrapped__)
    (tmp_path / "cpu").write_text(f"flags\t: {flags}\n")
    assert Recipe.from_flags({"precision": "auto"}).as_flags()["precision"] == precision
    assert Recipe.from_flags({"precision": "auto", "preset": "adapt"}).run.precision == "float32"


def test_a_card_without_built_kernels_is_named(cards, monkeypatch):
    built = {"cuda_compute_capabilities": ["sm_70", "sm_75", "compute_80"]}
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: built)
    cards((7, 5), (8, 9), (9, 0))
    (note,) = hardware.gpu_notes()
    assert "no kernels built for Card 9 (compute capability 9.0)" in note


def test_a_card_that_tensorflow_does_not_see_is_named_unless_it_is_hidden(cards, tmp_path, monkeypatch):
    cards()
    (program := tmp_path / "nvidia-smi").write_text(
        f"#!{sys.executable}\nprint('GPU 0: A Card (UUID: GPU-1)')"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hardware.gpu_notes() == []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert "has a GPU (A Card)" in hardware.gpu_notes()[0]


def test_the_cards_are_described_with_their_software(cards, tmp_path, monkeypatch):
    cards((8, 0), (8, 0))
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf 'driver_version\\n550.54\\n550.54\\n'")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    built = {"cuda_version": "12.2", "cudnn_version": "8"}
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: built)
    assert hardware.describe() == (
        "Card 8 (compute capability 8.0), driver 550.54, TensorFlow built for CUDA 12.2 and cuDNN 8"
    )
