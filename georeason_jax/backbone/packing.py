"""Lays tokenised traces out in packs of a few fixed sizes, storing shared prefixes once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np

from georeason_jax.backbone.attention import TILE, Rectangle
from georeason_jax.backbone.layout import Encoded
from georeason_jax.core.shapes import eighth_octave, half_octave, power_of_two
from georeason_jax.readouts import SideBranch, Slots, Targets
from georeason_jax.readouts.token_states import EACH_TOKEN, Rows

# Answers to one prompt may exceed the token budget by this much, to stay in one pack.
_STRETCH = 4
_LONG_OPENING = 256  # From this many tokens, such as a source's, different prompts stay together.

Branches = Mapping[SideBranch, np.ndarray]  # Each one's tokens.


@dataclass(eq=False)
class _Node:
    """An opening, a prompt, a step or a side branch. Equal beginnings share nodes."""

    tokens: np.ndarray
    span: tuple[int, int] = (0, 0)  # The pooled part, relative to `tokens`.
    parent: "_Node | None" = None
    children: dict[object, "_Node"] = field(default_factory=dict)
    slot: int = 0
    start: int = 0
    depth: int = 0  # The position of its first token.
    after: int = -1  # The place of the token before that.

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self.tokens))


class _Chain(NamedTuple):
    trunk: list[_Node]  # The opening, the prompt and each step.
    branches: dict[SideBranch, list[_Node]]


class _Tree:
    def __init__(self, branches: Branches | None) -> None:
        self._rows, self.size, self._branches = dict[int, _Node](), 0, branches

    def _child(self, parent: _Node, tokens: np.ndarray, span: tuple[int, int], kind: Rows) -> _Node:
        key = (tokens.tobytes(), span, kind)
        if key not in parent.children:
            parent.children[key] = _Node(tokens, span, parent)
            self.size += len(tokens)
        return parent.children[key]

    def insert(self, trace: Encoded, row: int = 0) -> _Chain:
        spans = [[0, 0], *trace.spans.tolist()]
        cuts = [spans[1][0], spans[2][0], *(stop for _, stop in spans[2:])]
        node, trunk, cut = self._rows.setdefault(row, _Node(np.empty(0, np.int32))), [], 0
        for (start, stop), end in zip(spans, cuts, strict=True):
            node, cut = (
                self._child(node, trace.tokens[cut:end], (start - cut, stop - cut), None),
                end,
            )
            trunk.append(node)
        branches = {}
        for name, tokens in (self._branches or {}).items():
            asked = trunk[-1:] if name.at_end else trunk[2:]
            branches[name] = [self._child(step, tokens, (0, len(tokens)), name) for step in asked]
        return _Chain(trunk, branches)

    def depth_first(self, row_length: int) -> list[_Node]:
        """Gives each node its slot and its place in the pack."""
        order = list[_Node]()
        for row, root in self._rows.items():
            pending, cursor = list(root.children.values()), row * row_length
            while pending:
                node = pending.pop()
                node.slot, node.start = len(order), cursor
                cursor += len(node.tokens)
                order.append(node)
                for child in node.children.values():
                    child.depth = node.depth + len(node.tokens)
                    child.after = cursor - 1 if len(node.tokens) else node.after
                pending += reversed(node.children.values())
        return order


class Grid(NamedTuple):
    """A pack's fixed shape, and the row of each of its traces."""

    height: int
    length: int
    rows: Sequence[int]


class Pack(NamedTuple):
    """One row of tokens: a forest of traces in depth-first order, then padding."""

    tokens: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    slots: Slots
    targets: Targets
    paths: list[np.ndarray]  # For each trace, where its own tokens are.
    # For each trace's side branches, how many of its tokens one sees, and where it is.
    branches: list[list[tuple[int, np.ndarray]]]
    trace_slots: list[dict[Rows, np.ndarray]]  # For each trace, its rows of each kind of readout.
    rectangle: Rectangle | None  # If it was laid out on a grid.


def plan_packs(
    traces: Sequence[Encoded], budget: int, branches: Branches | None = None
) -> list[list[int]]:
    """Groups trace indices into packs of about `budget` tokens."""
    return [members for members, _ in _first_fit(traces, budget, branches, half_octave)]


def plan_grids(
    traces: Sequence[Encoded], length: int, height: int, branches: Branches | None = None
) -> Iterator[tuple[list[int], Grid]]:
    """Packs of one size, for accelerators: `height` rows of `length` tokens, or fewer longer ones.

    Only an input that fits in one row, or a trace that is longer than a pack, gets another size.
    """
    rows = _first_fit(traces, length, branches, power_of_two)
    tokens = length if len(rows) == 1 and rows[0][1] == length else length * height
    while rows:
        longest = rows[0][1]
        count = max(1, tokens // longest)
        chosen, rows = [members for members, _ in rows[:count]], rows[count:]
        row_of = [row for row, members in enumerate(chosen) for _ in members]
        yield [index for members in chosen for index in members], Grid(count, longest, row_of)


def _first_fit(
    traces: Sequence[Encoded],
    budget: int,
    branches: Branches | None,
    padded: Callable[[int, int], int],
) -> list[tuple[list[int], int]]:
    """Bins of trace indices with their capacities, largest first."""
    bins: list[tuple[list[int], int]] = []
    room, openings = np.zeros((2, len(traces) + 1), int)
    numbers: dict[bytes, int] = {}
    for size, members in sorted(_families(traces, _STRETCH * budget, branches), reverse=True):
        first = traces[members[0]]
        opening = first.tokens[: first.spans[0, 0]]
        number = numbers.setdefault(opening.tobytes(), len(numbers) + 1)
        # A bin that already has this opening stores it once.
        needs = size - len(opening) * (openings == number)
        if not (fits := room >= needs)[chosen := int(fits.argmax())]:
            chosen, capacity = len(bins), max(budget, padded(size, TILE))
            bins.append(([], capacity))
            room[chosen], openings[chosen] = capacity, number
        bins[chosen][0].extend(members)
        room[chosen] -= needs[chosen]
    return bins


def _families(
    traces: Sequence[Encoded], limit: int, branches: Branches | None
) -> Iterator[tuple[int, list[int]]]:
    """Traces with one beginning, in groups with their counts of distinct tokens.

    A group has at most `limit` of those, beside twice what all its traces share. So a long source
    is read once for answers that are at least as long in all.
    """
    by_prompt = defaultdict(list)
    for index, trace in enumerate(traces):
        opening, prompt = trace.spans[:2, 0]
        shared = opening if opening >= _LONG_OPENING else prompt
        by_prompt[trace.tokens[:shared].tobytes()].append(index)
    for indices in by_prompt.values():
        tree, members = _Tree(branches), list[int]()
        room = limit + 2 * min(int(traces[index].spans[1, 0]) for index in indices)
        for index in indices:
            size = tree.size
            tree.insert(traces[index])
            if members and tree.size > room:
                yield size, members
                tree, members = _Tree(branches), []
                tree.insert(traces[index])
            members.append(index)
        yield tree.size, members


def make_pack(
    traces: Sequence[Encoded],
    branches: Branches | None = None,
    fine: bool = False,
    grid: Grid | None = None,
) -> Pack:
    """Lays the traces and their side branches out in the smallest size that holds them.

    Args:
        fine: Choose among more sizes, where padding costs more than compiling.
        grid: Take this shape instead.
    """
    tree = _Tree(branches)
    chains = list(map(tree.insert, traces, grid.rows if grid else repeat(0)))
    height, length = (
        grid[:2] if grid else (1, (eighth_octave if fine else half_octave)(tree.size, TILE))
    )
    order, size = tree.depth_first(length), height * length

    slots = power_of_two(len(order), size // 16)
    tokens, positions, previous = np.zeros((3, size), np.int32)
    counting = np.arange(size, dtype=np.int32)
    ends = counting + 1  # Padding sees only itself.
    owner, in_step = np.full(size, slots, np.int32), np.zeros(size, bool)
    first, sizes = np.zeros(slots, np.int32), np.ones(slots, np.int32)
    steps = {node for chain in chains for node in chain.trunk[2:]}
    reach: dict[_Node | None, int] = {}  # The end of each node's subtree.
    for node in reversed(order):
        places = slice(node.start, node.start + len(node.tokens))
        tokens[places], positions[places] = node.tokens, counting[node.depth :][: len(node.tokens)]
        previous[places] = counting[places] - 1
        previous[places][:1] = node.start if node.after < 0 else node.after
        ends[places] = end = reach.get(node, places.stop)
        reach.setdefault(node.parent, end)
        start, stop = node.start + node.span[0], node.start + node.span[1]
        if start < stop:
            owner[start:stop], in_step[start:stop] = node.slot, node in steps
            first[node.slot], sizes[node.slot] = start, stop - start
    paths = [np.concatenate([node.places for node in chain.trunk]) for chain in chains]

    wanted = np.argsort(~in_step, kind="stable")
    target_owner = np.where(in_step, owner, slots)[wanted]
    row_starts = counting // length * length
    return Pack(
        tokens,
        positions,
        ends,
        Slots(owner, first + sizes - 1, previous[first], sizes),
        Targets(
            tokens[wanted],
            np.int32(wanted),
            previous[wanted],
            target_owner,
            np.int32(in_step.sum()),
        ),
        paths,
        [
            [(n.depth, n.places) for nodes in chain.branches.values() for n in nodes]
            for chain in chains
        ],
        [_slots(chain) for chain in chains],
        grid and Rectangle(*(x.reshape(grid[:2]) for x in (ends - row_starts, positions))),
    )


def _slots(chain: _Chain) -> dict[Rows, np.ndarray]:
    own: list[int] = []
    for node in chain.trunk[1:]:
        # A step with no token of its own repeats the row before it.
        own.append(node.slot if node.span[0] < node.span[1] or not own else own[-1])
    steps = chain.trunk[2:]
    tokens = [
        np.array([max(steps[0].after, 0)]),
        *(node.places[slice(*node.span)] for node in steps),
    ]
    slots: dict[Rows, np.ndarray] = {None: np.array(own), EACH_TOKEN: np.concatenate(tokens)}
    for name, nodes in chain.branches.items():
        # A branch at the end stands in every step's row.
        slots[name] = np.r_[own[0], np.resize([node.slot for node in nodes], len(own) - 1)]
    return slots
