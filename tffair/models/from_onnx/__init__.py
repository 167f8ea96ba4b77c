"""Turns a convolutional encoder in an ONNX file into Keras layers that can be trained."""

from pathlib import Path

from tffair.errors import InputError


def untrainable(file: Path, reason: str) -> InputError:
    return InputError(
        f"{file} cannot be trained, because {reason}. "
        "You can still embed the images with it, and give those to train --embeddings or to debias."
    )
