"""Train, audit and serve face encoders that work across demographic groups and across age.

The public API is `__all__` here, in `tffair.layers` and in `tffair.plugins`. Every other name may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tffair import stack
from tffair.errors import DivergedError, InputError, TffairError

if TYPE_CHECKING:
    from tffair import layers as layers
    from tffair import plugins as plugins
    from tffair.commands.check import check
    from tffair.commands.compare import compare
    from tffair.commands.debias import debias
    from tffair.commands.embed import embed
    from tffair.commands.enrol import enrol
    from tffair.commands.erase import erase
    from tffair.commands.evaluate import evaluate
    from tffair.commands.export import export
    from tffair.commands.gradcam import gradcam
    from tffair.commands.load import load
    from tffair.commands.load_gallery import load_gallery
    from tffair.commands.monitor import monitor
    from tffair.commands.prepare import prepare
    from tffair.commands.sample import sample
    from tffair.commands.search import search
    from tffair.commands.serve import serve
    from tffair.commands.sweep import sweep
    from tffair.commands.train import train
    from tffair.commands.verify import verify
    from tffair.gallery.open_gallery import OpenGallery
    from tffair.inference.matcher import Matcher
    from tffair.inference.results import Comparison, Embeddings, FoundFace, Verification, to_json

__version__ = "0.4.0"
__all__ = [
    "Comparison",
    "DivergedError",
    "Embeddings",
    "FoundFace",
    "InputError",
    "Matcher",
    "OpenGallery",
    "TffairError",
    "Verification",
    "check",
    "compare",
    "debias",
    "embed",
    "enrol",
    "erase",
    "evaluate",
    "export",
    "gradcam",
    "load",
    "load_gallery",
    "monitor",
    "prepare",
    "sample",
    "search",
    "serve",
    "sweep",
    "to_json",
    "train",
    "verify",
]
_HOMES = {
    "Matcher": "tffair.inference.matcher",
    "OpenGallery": "tffair.gallery.open_gallery",
    **dict.fromkeys(
        ["Comparison", "Embeddings", "FoundFace", "Verification", "to_json"], "tffair.inference.results"
    ),
}

stack.configure()


def _on_first_use(name: str) -> Any:
    """Imports the commands and the public modules, and TensorFlow with them."""
    if name in ("layers", "plugins"):
        return importlib.import_module(f"tffair.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'tffair' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, f"tffair.commands.{name}")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.
    __getattr__ = _on_first_use
