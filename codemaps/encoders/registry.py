"""Encoders by name. Each is imported only when it is asked for."""

from dataclasses import fields
from importlib import import_module
from typing import Any

from codemaps.encoders.base import Encoder
from codemaps.errors import InputError

_BUILT_IN = {
    "dinov2": ("dinov2", "Dinov2Encoder"),
    "fisher": ("handcrafted", "FisherEncoder"),
    "vlad": ("handcrafted", "VladEncoder"),
    "bow": ("handcrafted", "BowEncoder"),
    "hf": ("backbone", "BackboneEncoder"),
}


def encoder_class(name: str) -> type[Encoder] | None:
    """The built-in class whose `Encoder.name` this is, or None for an encoder of the user's own."""
    if name not in _BUILT_IN:
        return None
    module, class_name = _BUILT_IN[name]
    return getattr(import_module(f"codemaps.encoders.{module}"), class_name)


def make_encoder(name: str, preset: str = "default", **settings: Any) -> Encoder:
    """An encoder from its name, a preset, and settings that override the preset's."""
    kind, _, model = name.partition(":")
    cls = encoder_class(kind) if bool(model) == (kind == "hf") else None
    if cls is None:
        raise InputError(f"there is no encoder {name!r}; choose dinov2, fisher, vlad, bow or hf:<model>")
    if preset not in cls.PRESETS:
        raise InputError(f"{kind} has no preset {preset!r}; choose from {', '.join(cls.PRESETS)}")
    known = [field.name for field in fields(cls) if field.init]
    if unknown := sorted(set(settings) - set(known)):
        raise InputError(f"{kind} has no setting {unknown[0]!r}; choose from {', '.join(known)}")
    if model:
        settings["model"] = model
    return cls(**cls.PRESETS[preset] | settings)
