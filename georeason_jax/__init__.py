"""Find where an LLM's reasoning first goes wrong, from the hidden states of one forward pass."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from georeason_jax.backbone import Backbone
    from georeason_jax.core.errors import InputError
    from georeason_jax.core.trace import Label, Trace
    from georeason_jax.scoring import Detector, Result

__all__ = ["Backbone", "Detector", "InputError", "Label", "Result", "Trace"]

# Imported on first use, so that `georeason --help` does not wait for JAX.
_HOMES = {
    "Backbone": "backbone",
    "Detector": "scoring",
    "InputError": "core.errors",
    "Label": "core.trace",
    "Result": "scoring",
    "Trace": "core.trace",
}


def __getattr__(name: str) -> Any:
    if name in ("geometry", "metrics", "theory"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
