"""Reads a growing text, keeping each block's keys and values so that nothing is read twice."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from georeason_jax.backbone.attention import plan_tiles
from georeason_jax.backbone.decoder import Cache, attention_type, normalise
from georeason_jax.backbone.linear import apply_linear
from georeason_jax.backbone.model import Backbone, Columns
from georeason_jax.backbone.readout import Slots, Targets
from georeason_jax.core.columns import column
from georeason_jax.core.errors import InputError
from georeason_jax.core.shapes import power_of_two


class Reader:
    """Gives fixed columns for the end of a token sequence that mostly grows."""

    def __init__(self, backbone: Backbone, columns: Sequence[str]) -> None:
        backbone.check_columns(columns)
        if backbone.jax_engine is None:
            raise InputError("streaming needs the JAX decoder")
        self._engine, self._columns = backbone.jax_engine, columns
        self._weights = self._engine.weights[0]
        self._tokens = np.empty(0, np.int32)
        shape = (0, self._engine.architecture.key_heads, self._engine.architecture.head_size)
        empty = jnp.zeros(shape, attention_type(self._weights.block(0)))
        self._caches = [self._weights.place(Cache(empty, empty))] * self._engine.depth(columns)

    def read(self, tokens: np.ndarray, first: int) -> Columns:
        """Pools `tokens[first:]` into `(1, width)` rows. Earlier tokens that match are cached."""
        common = min(len(tokens), len(self._tokens))
        changed = np.flatnonzero(tokens[:common] != self._tokens[:common])
        start = max(0, min(first - 1, common, *changed[:1].tolist()))
        size = power_of_two(len(tokens) - start, 16)
        capacity = max(len(self._caches[0].key), power_of_two(start + size, 512))
        if growth := capacity - len(self._caches[0].key):
            padding = [(0, growth), (0, 0), (0, 0)]
            self._caches = [Cache(*(jnp.pad(x, padding) for x in cache)) for cache in self._caches]

        positions = np.arange(capacity, dtype=np.int32)
        new = positions[start : start + size]
        slots = Slots(
            owner=((new < first) | (new >= len(tokens))).astype(np.int32),
            last=np.array([len(tokens) - 1 - start]),
            before=np.array([max(first - 1 - start, 0)]),
            sizes=np.array([len(tokens) - first]),
        )
        tiles = plan_tiles(np.full(capacity, capacity, np.int32), positions, size, start)
        padded = np.pad(tokens[start:], (0, start + size - len(tokens))).astype(np.int32)
        targets = Targets(padded, np.maximum(new - start - 1, 0), slots.owner, np.int32(size))
        results = self._engine.forward(
            self._weights, self._columns, padded, new, tiles, slots, targets, caches=self._caches
        )
        self._tokens = tokens
        return {name: np.asarray(values) for name, values in results.items()}


class Writer(Reader):
    """A reader of the whole model, for generating."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone, [column("last", backbone.blocks)])

    def next_logits(self, tokens: np.ndarray) -> np.ndarray:
        """`(vocabulary,)` logits of the token after `tokens`."""
        [hidden] = self.read(tokens, len(tokens) - 1).values()
        norm, head = self._weights.head()
        normalised = normalise(self._engine.architecture, norm, self._weights.place(hidden))
        return np.asarray(apply_linear(head, normalised))[0]
