"""Add a head, a method, a backbone, a remedy or an export format from outside. `__all__` is public.

A plug-in is a module that registers its parts when it is imported. `--plugins` or an entry point in the group
`tffair.plugins` gets it imported. Each name is imported on first use, so a remedy needs no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tffair.deploy.exporting.formats import Exported, ExportRequest, register_format
    from tffair.layers.replicas import global_mean, global_rows
    from tffair.matching.remedies.base import Part
    from tffair.matching.remedies.remedy import register_remedy
    from tffair.methods.base import Adversary, Method, Setup
    from tffair.methods.heads import CosineHead, Head, HeadSettings
    from tffair.methods.registry import register_backbone, register_head, register_method
    from tffair.settings import Settings, setting
    from tffair.stack import keras

_HOMES = {
    "deploy.exporting.formats": ("Exported", "ExportRequest", "register_format"),
    "layers.replicas": ("global_mean", "global_rows"),
    "matching.remedies.base": ("Part",),
    "matching.remedies.remedy": ("register_remedy",),
    "methods.base": ("Adversary", "Method", "Setup"),
    "methods.heads": ("CosineHead", "Head", "HeadSettings"),
    "methods.registry": ("register_backbone", "register_head", "register_method"),
    "settings": ("Settings", "setting"),
    "stack": ("keras",),
}
__all__ = [
    "Adversary",
    "CosineHead",
    "ExportRequest",
    "Exported",
    "Head",
    "HeadSettings",
    "Method",
    "Part",
    "Settings",
    "Setup",
    "global_mean",
    "global_rows",
    "keras",
    "register_backbone",
    "register_format",
    "register_head",
    "register_method",
    "register_remedy",
    "setting",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tffair.{module}"), name)
    raise AttributeError(f"module 'tffair.plugins' has no attribute {name!r}")
