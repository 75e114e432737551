"""Reads a growing text, keeping each block's keys and values so that nothing is read twice."""

import copy
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from georeason_jax.backbone.attention import TILE, Tiles, plan_tiles
from georeason_jax.backbone.decoder import Cache, attention_type
from georeason_jax.backbone.engine import Late
from georeason_jax.backbone.layout import Encoded
from georeason_jax.backbone.logits import logits_at
from georeason_jax.backbone.model import Backbone
from georeason_jax.backbone.packing import Pack, make_pack
from georeason_jax.backbone.readout import Columns
from georeason_jax.backbone.skimming import hiding, kept_tokens
from georeason_jax.core.errors import InputError
from georeason_jax.core.shapes import half_octave, power_of_two
from georeason_jax.readouts import Readout, Slots, Targets
from georeason_jax.readouts.pooling import Last
from georeason_jax.readouts.token_states import EACH_TOKEN


@dataclass
class _Arena:
    """Keys and values that several readers share. Each sees only the places on its own path."""

    caches: list[Cache]
    used: int = 0
    writer: object = None  # The reader that may overwrite the places from `own` on.
    own: int = 0
    lock: Any = field(default_factory=threading.Lock)

    def grow(self, size: int) -> int:
        """Makes room for this many places, and returns the capacity."""
        capacity = max(len(self.caches[0].key), power_of_two(size, 512))
        if growth := capacity - len(self.caches[0].key):
            padding = [(0, growth), (0, 0), (0, 0)]
            self.caches = [Cache(*(jnp.pad(x, padding) for x in cache)) for cache in self.caches]
        return capacity


class Reader:
    """Gives fixed columns for the end of a token sequence that mostly grows.

    Side branches are written to the cache after the text, and the next step overwrites them.
    """

    def __init__(self, backbone: Backbone, columns: Sequence[str | Readout]) -> None:
        self._backbone, self._readouts = backbone, backbone.readouts(columns)
        if backbone.jax_engine is None:
            raise InputError("streaming needs the JAX decoder")
        self._engine, self._needs = backbone.jax_engine, backbone.needs(self._readouts)
        self._weights, self._branches = self._engine.weights[0], backbone.branches(self._readouts)
        self._tokens, self._places = np.empty((2, 0), np.int32)
        self._skimmed = np.empty(0, bool)  # Which of those tokens the late blocks see.
        shape = (0, self._engine.architecture.key_heads, self._engine.architecture.head_size)
        empty = jnp.zeros(shape, attention_type(self._weights.block(0)))
        depth = self._engine.depth(self._needs)
        self._arena = _Arena([self._weights.place(Cache(empty, empty))] * depth)

    def fork(self) -> "Reader":
        """A reader of the same text that goes its own way. No key or value is copied."""
        with self._arena.lock:
            self._arena.writer = None
            return copy.copy(self)

    def read(self, tokens: np.ndarray, first: int) -> Columns:
        """The rows of the step `tokens[first:]`. Earlier tokens that match are cached."""
        common = min(len(tokens), len(self._tokens))
        changed = np.flatnonzero(tokens[:common] != self._tokens[:common])
        start = int(max(0, min(first - 1, common, *changed[:1])))
        spans = np.array([[0, first], [first, len(tokens)]])
        pack = make_pack([Encoded(tokens, spans)], self._branches)
        size = half_octave(len(tokens) + sum(map(len, self._branches.values())) - start, 16)
        size = size if size <= TILE else half_octave(size, TILE)
        with self._arena.lock:
            sights, window = self._claim(pack, start, size), _window(pack, start, size)
            states = self._engine.forward(
                self._weights, self._needs, window, *sights, self._arena.caches
            )
        self._tokens = tokens
        values = {k: np.asarray(v) for k, v in self._backbone.apply(self._readouts, states).items()}
        rows = {kind: slots[1:] for kind, slots in pack.trace_slots[0].items()}
        rows[EACH_TOKEN] -= start
        return {each.key: values[each.key][rows[each.rows]] for each in self._readouts}

    def _claim(self, pack: Pack, start: int, size: int) -> tuple[Tiles, Late | None]:
        """Finds `size` places for the pack's tokens from `start`, and what they can see."""
        arena, kept = self._arena, self._places[:start]
        if arena.writer is not self:
            arena.writer, arena.own = self, arena.used
        at = max(arena.own, int(kept[-1]) + 1 if start else 0)
        capacity, new = arena.grow(at + size), np.arange(at, at + size, dtype=np.int32)
        ends, positions = np.zeros((2, capacity), np.int32)
        ends[kept], positions[kept] = capacity, np.arange(start)
        ends[new] = np.maximum(_part(pack.ends, start, size) - start + at, new + 1)
        positions[new] = _part(pack.positions, start, size)
        self._places = np.concatenate([kept, new[: len(pack.paths[0]) - start]])
        arena.used = int(self._places[-1]) + 1
        tiles = plan_tiles(ends, positions, size, at)
        if not self._needs.skim:
            return tiles, None
        skimmed, own = np.zeros(capacity, bool), pack.paths[0][start:]
        self._skimmed = np.r_[self._skimmed[:start], kept_tokens(pack, self._needs.numbers)[own]]
        skimmed[self._places] = self._skimmed
        return tiles, Late(plan_tiles(hiding(ends, skimmed), positions, size, at))


def _part(values: object, start: int, size: int, fill: int = 0) -> np.ndarray:
    part = np.asarray(values)[start : start + size]
    return np.pad(part, (0, size - len(part)), constant_values=fill)


def _window(pack: Pack, start: int, size: int) -> Pack:
    """`size` tokens of a pack of one step, from `start`."""
    slots, targets = pack.slots, pack.targets
    count = power_of_two(len(pack.trace_slots[0]) + 1, 8)  # Slots for a step and its branches.
    last, before = (_part(x, 0, count) - start for x in (slots.last, slots.before))
    owners = _part(slots.owner, start, size, count), _part(targets.owner, 0, size, count)
    place, source = (
        (_part(x, 0, size) - start).clip(0, size - 1) for x in (targets.place, targets.source)
    )
    return pack._replace(
        tokens=_part(pack.tokens, start, size),
        positions=_part(pack.positions, start, size),
        slots=Slots(owners[0], last.clip(0), before.clip(0), _part(slots.sizes, 0, count)),
        targets=Targets(
            _part(targets.token, 0, size),
            place,
            source,
            owners[1],
            targets.number,
        ),
    )


class Generator(Reader):
    """A reader of the whole model, for generating."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone, [Last(backbone.blocks)])

    def next_logits(self, tokens: np.ndarray) -> np.ndarray:
        """`(vocabulary,)` logits of the token after `tokens`."""
        [hidden] = self.read(tokens, len(tokens) - 1).values()
        inputs = self._weights.place((hidden, np.zeros(1, np.int32)))
        return np.asarray(logits_at(self._engine.architecture, *self._weights.head(), *inputs))[0]
