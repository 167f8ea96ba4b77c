"""Add a head, a method or a backbone from outside. Everything in `__all__` is public.

A plug-in is a module that registers its parts when it is imported. `--plugins` or an entry point in the group
`tffair.plugins` gets it imported.
"""

from tffair.layers.replicas import global_mean, global_rows
from tffair.methods.base import Adversary, Method, Setup
from tffair.methods.heads import CosineHead, Head, HeadSettings
from tffair.registry import register_backbone, register_head, register_method
from tffair.settings import Settings, setting
from tffair.stack import keras

__all__ = [
    "Adversary",
    "CosineHead",
    "Head",
    "HeadSettings",
    "Method",
    "Settings",
    "Setup",
    "global_mean",
    "global_rows",
    "keras",
    "register_backbone",
    "register_head",
    "register_method",
    "setting",
]
