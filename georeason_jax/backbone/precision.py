"""How a model is run so that it fits in memory: its precision, its shards and its packs."""

import logging
import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import psutil
from numpy._core._multiarray_umath import __cpu_features__

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.engine import device_room
from georeason_jax.backbone.linear import Precision
from georeason_jax.backbone.source import ModelUnavailable

logger = logging.getLogger(__name__)

Asked = Precision | Literal["auto", "fastest"]

# Below these widths the matrix products are too small a share of the time to gain from rounding.
_BFLOAT16_WIDTH, _INT8_WIDTH = 512, 1024
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_WORKING_BYTES, _ALWAYS_FITS = 1.5e9, 5e8
_DEVICE_WORKSPACE = 3e8  # For an accelerator's libraries, and for converting one matrix.
# On a CPU, larger packs are no faster, and their buffers are paged in afresh on every call.
_CPU_PACK = 1024
_ROW, _ROW_COUNTS = 2048, (8, 4, 2, 1)


class Plan(NamedTuple):
    """How to run a model.

    Attributes:
        shards: Devices for each copy of it.
        pack_rows: On an accelerator, the rows that a pack's tokens are laid out in.
        lacking: Bytes that it needs beyond what there is. 0 if it fits.
    """

    precision: Precision
    shards: int
    pack_tokens: int
    pack_rows: int | None
    lacking: float = 0.0


class Size(NamedTuple):
    """What a model's memory depends on. Its config gives this, so no weights are needed.

    Attributes:
        neurons: The width of the MLP.
        matrices: Parameters of all blocks.
        table: Parameters of the embeddings, and so of the output matrix.
        tied: Whether a checkpoint holds those two as one.
    """

    width: int
    neurons: int
    matrices: int
    table: int
    tied: bool

    @classmethod
    def of(cls, architecture: Architecture, config: Mapping[str, Any]) -> "Size":
        width = architecture.width
        neurons = config.get("intermediate_size") or config.get("n_inner") or 4 * width
        attention = 2 * (architecture.heads + architecture.key_heads) * architecture.head_size
        block = width * (attention + (2 + architecture.gated) * neurons)
        table = config["vocab_size"] * width
        return cls(width, neurons, block * len(architecture.windows), table, architecture.tied)

    @property
    def checkpoint_bytes(self) -> int:
        """In 16 bits."""
        return 2 * (self.matrices + (2 - self.tied) * self.table)

    def device_bytes(self, precision: Precision, shards: int, tokens: int) -> float:
        """An estimate of one accelerator's peak, for a pack of this many tokens."""
        # The embeddings and the output matrix are never quantised.
        tables = 2 * self.table * (4 if precision == "float32" else 2)
        weights = weight_bytes(2 * self.matrices, precision) + tables
        # In float32: four arrays in the MLP, and sixteen for attention and kept states.
        token = 4 * (4 * self.neurons / shards + 16 * self.width)
        return weights / shards + tokens * token + _DEVICE_WORKSPACE


def weight_bytes(checkpoint_bytes: int, precision: Precision) -> float:
    """The size in memory of weights that take this many bytes in 16 bits."""
    return checkpoint_bytes * {"float32": 2.0, "bfloat16": 1.0}.get(precision, 0.5)


def spare_memory() -> float:
    """Bytes of this machine, or its container, that are left for weights."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    free = psutil.virtual_memory().available
    return min(free, int(limit) if limit.isdigit() else free) - _WORKING_BYTES


def fastest_on_cpu(
    width: int,
    checkpoint_bytes: int,
    memory: float,
    features: Mapping[str, bool] = __cpu_features__,
    version: tuple[int, ...] = jax.__version_info__,
) -> Precision:
    """The fastest precision that fits in `memory`, on a processor with these features."""
    fast_int8 = version >= (0, 11) and (features.get("AVX2") or features.get("ASIMDDP"))
    if width >= _INT8_WIDTH and fast_int8:
        return "int8"
    options: list[Precision] = ["float32", "bfloat16", "int8"]
    if width >= _BFLOAT16_WIDTH and features.get("AVX512BF16"):
        options.remove("float32")
    return next((p for p in options if weight_bytes(checkpoint_bytes, p) < memory), "int8")


def fit_accelerator(
    size: Size, precisions: Sequence[Precision], shard_counts: Sequence[int], memory: float
) -> Plan:
    """The first plan that fits devices of `memory` bytes, or else the leanest.

    Packs shrink first, then more devices share a copy, and only then does the precision fall.
    """
    for precision, shards, rows in product(precisions, shard_counts, _ROW_COUNTS):
        lacking = max(0.0, size.device_bytes(precision, shards, rows * _ROW) - memory)
        if not lacking:
            break
    return Plan(precision, shards, rows * _ROW, rows, lacking)


def usual_plan(asked: Asked, shards: int | None) -> Plan:
    """The plan where memory is plenty."""
    on_cpu = jax.default_backend() == "cpu"
    if asked == "auto" or asked == "fastest":
        exact = jax.config.values["jax_default_matmul_precision"] in ("highest", "float32")
        asked = "float32" if on_cpu or exact else "bfloat16"
    rows = None if on_cpu else _ROW_COUNTS[0]
    return Plan(asked, shards or 1, rows * _ROW if rows else _CPU_PACK, rows)


def choose_plan(name: str, size: Size, asked: Asked, shards: int | None) -> Plan:
    """The plan for this machine.

    A model that fits in no precision is refused. A set precision is tried with a warning, since a
    job that reads only the first blocks loads no others.
    """
    plan = usual = usual_plan(asked, shards)
    if jax.default_backend() == "cpu":
        may_fall, spare, where = asked == "fastest", spare_memory(), "is free"
        if may_fall:
            plan = plan._replace(precision=fastest_on_cpu(size.width, size.checkpoint_bytes, spare))
        if (needed := weight_bytes(size.checkpoint_bytes, plan.precision)) > _ALWAYS_FITS:
            plan = plan._replace(lacking=max(0.0, needed - spare))
    else:
        may_fall = asked in ("auto", "fastest") and usual.precision == "bfloat16"
        (counts, memory), where = device_room(), "JAX may use on each device"
        precisions: list[Precision] = ["bfloat16", "int8"] if may_fall else [usual.precision]
        plan = fit_accelerator(size, precisions, [shards] if shards else counts, memory or math.inf)
        if plan.precision != usual.precision and not plan.lacking:
            logger.warning("%s does not fit in %s, so it runs in int8.", name, usual.precision)
    if plan.lacking:
        problem = f"{name} needs {plan.lacking / 1e9:.1f} GB more memory than {where}"
        if may_fall:
            raise ModelUnavailable(f"{problem}, even in {plan.precision}.")
        logger.warning("%s, in %s. It may run out; int8 needs least.", problem, plan.precision)
    return plan
