"""Reads Hugging Face safetensors into the decoder's weights, a block at a time."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from safetensors import SafetensorError, safe_open

from georeason_jax.backbone.architecture import Architecture, Unsupported
from georeason_jax.backbone.decoder import Block, Norm, embed
from georeason_jax.backbone.linear import Linear, Precision, make_linear
from georeason_jax.backbone.rounded import RoundedWeights
from georeason_jax.core.errors import InputError

_LLAMA = {
    "table": "embed_tokens",
    "final_norm": "norm",
    "attention_norm": "layers.{}.input_layernorm",
    "mlp_norm": "layers.{}.post_attention_layernorm",
    "query": "layers.{}.self_attn.q_proj",
    "key": "layers.{}.self_attn.k_proj",
    "value": "layers.{}.self_attn.v_proj",
    "out": "layers.{}.self_attn.o_proj",
    "query_norm": "layers.{}.self_attn.q_norm",
    "key_norm": "layers.{}.self_attn.k_norm",
    "gate": "layers.{}.mlp.gate_proj",
    "up": "layers.{}.mlp.up_proj",
    "down": "layers.{}.mlp.down_proj",
}
_GPT2 = {
    "table": "wte",
    "final_norm": "ln_f",
    "attention_norm": "h.{}.ln_1",
    "mlp_norm": "h.{}.ln_2",
    "query": "h.{}.attn.c_attn",
    "key": "h.{}.attn.c_attn",
    "value": "h.{}.attn.c_attn",
    "out": "h.{}.attn.c_proj",
    "up": "h.{}.mlp.c_fc",
    "down": "h.{}.mlp.c_proj",
}
_LONG = 8192
_FUSED = ("query", "key", "value")


class Checkpoint:
    """The tensors of one or more safetensors files, by their names without the model's prefix."""

    def __init__(self, files: Sequence[Path]) -> None:
        if not files:
            raise Unsupported("weights that are not safetensors")
        self._places: dict[str, tuple[Path, str]] = {}
        for path in files:
            try:
                with safe_open(path, "np") as file:
                    names = file.keys()
            except (SafetensorError, OSError) as error:
                raise InputError(f"cannot read {path} ({error}); download it again") from error
            self._places |= {re.sub(r"^(model|transformer)\.", "", n): (path, n) for n in names}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __call__(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """A tensor, or some of its rows."""
        if name not in self:
            raise InputError(f"the checkpoint has no tensor {name!r}, which its config calls for")
        path, full_name = self._places[name]
        # Opened each time, so that the mapped file does not stay in the resident set.
        with safe_open(path, "np") as file:
            if rows is None:
                return file.get_tensor(full_name)
            (distinct, of_row), tensor = (
                np.unique(rows, return_inverse=True),
                file.get_slice(full_name),
            )
            return np.concatenate([tensor[row : row + 1] for row in distinct.tolist()])[of_row]


class RandomCheckpoint(Checkpoint):
    """The same shapes as in a model that was never trained, for a control."""

    def __call__(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        shape = super().__call__(name).shape
        if len(shape) == 1:
            return np.full(shape, name.endswith("weight"), np.float32)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        return 0.02 * rng.standard_normal(shape, np.float32)[... if rows is None else rows]


class Weights:
    """Converts tensors and splits them over the devices of `mesh` as they are read.

    Attributes:
        keep: Whether a block that is read stays in memory.
        rounded: Where converted matrices are kept between processes, if anywhere.
    """

    def __init__(
        self,
        architecture: Architecture,
        read: Checkpoint,
        precision: Precision,
        mesh: Mesh,
    ) -> None:
        self.architecture, self._read = architecture, read
        self._precision, self._mesh = precision, mesh
        self._names = _GPT2 if architecture.rope is None else _LLAMA
        self.keep = True
        self.rounded: RoundedWeights | None = None
        self._blocks: dict[int, Block] = {}
        self._tables: tuple[jax.Array, jax.Array | None] | None = None
        self._head: tuple[Norm, Linear] | None = None
        self._rows: dict[bytes, tuple[Norm, Linear]] = {}

    def place(self, tree: Any) -> Any:
        """Copies host arrays to every device of this replica."""
        return jax.tree.map(lambda leaf: self._put(np.asarray(leaf), PartitionSpec()), tree)

    def gather(self, tree: Any) -> Any:
        """Makes results whole on every device, so that each host can read them."""
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def _put(self, array: np.ndarray, spec: PartitionSpec) -> jax.Array:
        # Unlike `device_put`, this sends nothing between hosts: each has the whole array.
        sharding = NamedSharding(self._mesh, spec)
        return jax.make_array_from_process_local_data(sharding, array, array.shape)

    def embed(self, tokens: np.ndarray, positions: np.ndarray) -> tuple[jax.Array, Any]:
        """`decoder.embed`. Weights that are not kept are read for these tokens alone."""
        name, tables = f"{self._names['table']}.weight", self._tables
        if tables is None:
            table = self._split(self._read(name, None if self.keep else tokens), axis=1)
            learnt = self.architecture.rope is None
            tables = table, self.place(self._read("wpe.weight")) if learnt else None
            if self.keep:
                self._tables = tables
            else:
                tokens = np.arange(len(tokens), dtype=np.int32)
        return embed(self.architecture, *tables, tokens, positions)

    def block(self, index: int, tokens: int = 0) -> Block:
        """The weights of a block, counted from 0, for a pack of this many tokens."""
        if index in self._blocks:
            return self._blocks[index]
        linears = ["query", "key", "value", "out", "up", "down"]
        linears += ["gate"] * self.architecture.gated
        norms = ["attention_norm", "mlp_norm"]
        norms += ["query_norm", "key_norm"] * self.architecture.head_norm
        parts: dict[str, Any] = {part: self._linear(part, index) for part in linears}
        parts |= {part: self._norm(self._names[part].format(index)) for part in norms}
        block = Block(**parts)
        # Mapping them again costs nothing beside a long trace, which needs the memory.
        if self.keep and not (self.rounded and tokens > _LONG):
            self._blocks[index] = block
        return block

    def head(self) -> tuple[Norm, Linear]:
        """The final norm and the output matrix, which is never quantised."""
        if self._head is None:
            precision: Precision = "float32" if self._precision == "float32" else "bfloat16"
            matrix = self._split(self._output_matrix(), axis=1)
            self._head = self._norm(self._names["final_norm"]), make_linear(matrix, precision)
        return self._head

    def head_rows(self, tokens: np.ndarray) -> tuple[Norm, Linear]:
        """`head` for a few tokens alone, in float32."""
        if (key := tokens.tobytes()) not in self._rows:
            rows = Linear(self.place(self._output_matrix(np.maximum(tokens, 0)).astype(np.float32)))
            self._rows[key] = self._norm(self._names["final_norm"]), rows
        return self._rows[key]

    def _output_matrix(self, rows: np.ndarray | None = None) -> np.ndarray:
        # As in transformers, a stored head wins over a config that says it is tied.
        tied = self.architecture.tied and "lm_head.weight" not in self._read
        return self._read(f"{self._names['table'] if tied else 'lm_head'}.weight", rows)

    def _split(self, array: np.ndarray, axis: int) -> jax.Array:
        if array.shape[axis] % self._mesh.size:
            return self.place(array)
        return self._put(array, PartitionSpec(*[None] * axis, "model"))

    def _norm(self, name: str) -> Norm:
        parts = ("weight", "bias") if self.architecture.layer_norm else ("weight",)
        return Norm(*(self.place(self._read(f"{name}.{p}").astype(np.float32)) for p in parts))

    def _linear(self, part: str, index: int) -> Linear:
        name, has_bias = self._names[part].format(index), part in self.architecture.biases

        def read(kind: str) -> np.ndarray:
            array = self._read(f"{name}.{kind}")
            if self._names is _GPT2:
                return np.split(array.T, 3)[_FUSED.index(part)] if part in _FUSED else array.T
            return array

        def make() -> Linear:
            # Splitting outputs first and inputs second needs one all-reduce for each pair.
            matrix = self._split(read("weight"), axis=int(part in ("out", "down")))
            return make_linear(matrix, self._precision)

        whole = NamedSharding(self._mesh, PartitionSpec())
        layer = self.rounded.get(f"{index}.{part}", make, whole) if self.rounded else make()
        return layer._replace(bias=self.place(np.float32(read("bias")[None])) if has_bias else None)
