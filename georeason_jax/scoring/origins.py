"""Keeps a detector from reading any model but its own."""

from pathlib import Path
from typing import Any

from georeason_jax.backbone.model import Backbone
from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.states.exported import EXPORTED

ADAPT = "Move it to that model with `georeason adapt`."


def check_origin(trained: Origin, given: Origin) -> None:
    """Refuses states of another model or text format. Precision may differ."""
    is_copy = trained.content and trained.content == given.content
    if not is_copy and (trained.weights, trained.width) != (given.weights, given.width):
        raise InputError(
            f"the detector reads {trained.model} ({trained.weights[:8] or trained.width}), not "
            f"{given.model} ({given.weights[:8] or given.width}). {ADAPT}"
        )
    if trained.text_format != given.text_format:
        raise InputError(f"{given.model} now has another chat template than in training. {ADAPT}")
    if trained.tokenizer and given.tokenizer and trained.tokenizer != given.tokenizer:
        raise InputError(f"{given.model} now has another tokenizer than in training. {ADAPT}")


def load_backbone(origin: Origin, model: str | Path | None = None, **options: Any) -> Backbone:
    """The model that a detector was trained on. `model` says where it is now."""
    if origin.model == EXPORTED:
        raise InputError("this detector was trained on exported states, so it needs such states")
    revision = origin.revision if model in (None, origin.model) else None
    options |= {"revision": revision, "layout": origin.layout, "content": origin.content}
    backbone = Backbone.load(model or origin.model, **options)
    backbone.encoder.match(origin.text_format)
    check_origin(origin, backbone.origin)
    return backbone
