"""Lays tokenised traces out in packs of a few fixed sizes, storing shared prefixes once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from georeason_jax.backbone.attention import TILE, Rows
from georeason_jax.backbone.readout import Slots, Targets
from georeason_jax.backbone.tokens import Encoded
from georeason_jax.core.shapes import half_octave, power_of_two

# Answers to one prompt may exceed the token budget by this much, to stay in one pack.
_STRETCH = 4


@dataclass
class _Node:
    """A prompt or a step, with the separator before it. Equal beginnings share nodes."""

    tokens: np.ndarray
    span: tuple[int, int]  # The pooled part, relative to `tokens`.
    children: dict[tuple[bytes, int, int], "_Node"] = field(default_factory=dict)
    slot: int = 0
    start: int = 0


class Pack(NamedTuple):
    """One row of tokens: a forest of traces in depth-first order, then padding."""

    tokens: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    slots: Slots
    targets: Targets
    paths: list[np.ndarray]  # For each trace, where its tokens are.
    trace_slots: list[np.ndarray]  # For each trace, the slots of its prompt and steps.

    def rows(self) -> Rows:
        """The pack as a rectangle whose sides are powers of two."""
        length = power_of_two(max(map(len, self.paths)), TILE)
        index = np.zeros((power_of_two(len(self.paths)), length), np.int32)
        lengths, home = np.ones(len(index), np.int32), np.zeros(len(self.tokens), np.int32)
        for row, path in enumerate(self.paths):
            index[row, : len(path)], lengths[row] = path, len(path)
            home[path] = row * length + np.arange(len(path))
        return Rows(index, lengths, home)


def _insert(root: _Node, trace: Encoded) -> tuple[list[_Node], int]:
    """Returns the trace's nodes, and how many tokens were new to the tree."""
    node, nodes, cut, added = root, [], 0, 0
    spans = trace.spans.tolist()
    cuts = [spans[1][0]] + [stop for _, stop in spans[1:]]
    for (start, stop), end in zip(spans, cuts, strict=True):
        tokens, span = trace.tokens[cut:end], (start - cut, stop - cut)
        key = (tokens.tobytes(), *span)
        if key not in node.children:
            node.children[key] = _Node(tokens, span)
            added += len(tokens)
        node, cut = node.children[key], end
        nodes.append(node)
    return nodes, added


def plan_packs(traces: Sequence[Encoded], budget: int) -> list[list[int]]:
    """Groups trace indices into packs of about `budget` tokens, by first fit, largest first."""
    bins: list[list[int]] = []
    room: list[int] = []
    for size, members in sorted(_families(traces, _STRETCH * budget), reverse=True):
        chosen = next((i for i, left in enumerate(room) if left >= size), len(bins))
        if chosen == len(bins):
            bins.append([])
            room.append(max(budget, half_octave(size, TILE)))
        bins[chosen] += members
        room[chosen] -= size
    return bins


def _families(traces: Sequence[Encoded], limit: int) -> Iterator[tuple[int, list[int]]]:
    """Traces with one prompt, in groups of at most `limit` distinct tokens, with that count."""
    by_prompt = defaultdict(list)
    for index, trace in enumerate(traces):
        by_prompt[trace.tokens[: trace.spans[1, 0]].tobytes()].append(index)
    for indices in by_prompt.values():
        root, size, members = _Node(np.empty(0), (0, 0)), 0, list[int]()
        for index in indices:
            added = _insert(root, traces[index])[1]
            if members and size + added > limit:
                yield size, members
                root, size, members = _Node(np.empty(0), (0, 0)), 0, []
                added = _insert(root, traces[index])[1]
            size += added
            members.append(index)
        yield size, members


def make_pack(traces: Sequence[Encoded]) -> Pack:
    """Lays the traces out in the smallest pack size that holds them."""
    root = _Node(np.empty(0), (0, 0))
    chains, added = zip(*(_insert(root, trace) for trace in traces), strict=True)
    size = half_octave(sum(added), TILE)

    order, pending, cursor = list[_Node](), list(root.children.values()), 0
    while pending:
        node = pending.pop()
        node.slot, node.start = len(order), cursor
        cursor += len(node.tokens)
        order.append(node)
        pending += node.children.values()

    slots = power_of_two(len(order), size // 16)
    tokens, positions, previous = np.zeros((3, size), np.int32)
    ends = np.arange(1, size + 1, dtype=np.int32)  # Padding sees only itself.
    owner, in_step = np.full(size, slots, np.int32), np.zeros(size, bool)
    first, sizes = np.zeros(slots, np.int32), np.ones(slots, np.int32)
    paths, trace_slots = [], []
    for trace, chain in zip(traces, chains, strict=True):
        path = np.concatenate([np.arange(n.start, n.start + len(n.tokens)) for n in chain])
        tokens[path], positions[path] = trace.tokens, np.arange(len(path))
        previous[path] = np.concatenate([path[:1], path[:-1]])
        ends[path] = np.maximum(ends[path], path[-1] + 1)
        own: list[int] = []
        for node in chain:
            start, stop = node.start + node.span[0], node.start + node.span[1]
            if start < stop:
                owner[start:stop], in_step[start:stop] = node.slot, bool(own)
                first[node.slot], sizes[node.slot] = start, stop - start
            # A step with no token of its own repeats the row before it.
            own.append(node.slot if start < stop else own[-1])
        paths.append(path)
        trace_slots.append(np.array(own))

    wanted = np.argsort(~in_step, kind="stable")
    target_owner = np.where(in_step, owner, slots)[wanted]
    return Pack(
        tokens,
        positions,
        ends,
        Slots(owner, first + sizes - 1, previous[first], sizes),
        Targets(tokens[wanted], previous[wanted], target_owner, np.int32(in_step.sum())),
        paths,
        trace_slots,
    )
