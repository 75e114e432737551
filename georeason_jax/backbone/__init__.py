"""Traces to pooled step states: tokenising, packing, one JAX decoder and a PyTorch fallback."""

from georeason_jax.backbone.model import Backbone

__all__ = ["Backbone"]
