"""Runs any other causal language model through PyTorch, with the same packs and pooling."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from georeason_jax.backbone.numbers import number_columns
from georeason_jax.backbone.packing import Pack
from georeason_jax.backbone.readout import (
    LOGIT_ROWS,
    likelihood_and_entropy,
    pool,
    pool_statistics,
)
from georeason_jax.core.columns import DOUBT, LIKELIHOOD, block_of, kind_of, needs_logits
from georeason_jax.core.errors import InputError


class _DeepEnough(Exception):
    """Ends a forward pass once everything asked for has been seen."""


class TorchEngine:
    """Reads the residual stream with hooks on the model's blocks."""

    replicas = 1

    def __init__(
        self, folder: Path, blocks: int, numbers: np.ndarray, precision: str, remote_code: bool
    ) -> None:
        if precision not in ("float32", "bfloat16"):
            raise InputError(f"{precision} needs the JAX decoder; use float32 or bfloat16")
        self._numbers = numbers
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=getattr(torch, precision), trust_remote_code=remote_code
        ).to(self._device)
        stacks = [
            module
            for module in self._model.modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) == blocks
        ]
        if not stacks:
            raise InputError(f"cannot find the blocks of {folder}; export states and use --states")
        self._blocks = max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters()))

    def run(self, pack: Pack, columns: Sequence[str]) -> dict[str, jax.Array]:
        # Block 0 stands for the input of the output matrix.
        wanted = {block_of(name) or 0 for name in columns}
        wanted |= {0 for name in columns if needs_logits(name)}
        hidden: dict[int, np.ndarray] = {}
        # Some models read the row's length (dynamic RoPE), so only equal lengths share a call.
        for length in {len(path) for path in pack.paths}:
            paths = np.stack([path for path in pack.paths if len(path) == length])
            for block, states in self._capture(pack.tokens[paths], wanted).items():
                shape = (len(pack.tokens), states.shape[-1])
                hidden.setdefault(block, np.zeros(shape, np.float32))[paths] = states
        results, doubted = {}, {}
        for name in columns:
            if (depth := block_of(name)) and kind_of(name) == DOUBT:
                doubted[name] = hidden[depth]
            elif depth:
                results[name] = pool(hidden[depth], pack.slots, kind_of(name))
        if 0 in wanted:
            statistics, logits = self._statistics(hidden[0], pack)
            results[LIKELIHOOD] = pool_statistics(statistics, pack.targets, pack.slots)
            results |= number_columns(logits, self._numbers, doubted, pack.targets, pack.slots)
        return {name: results[name] for name in columns}

    def _call(self, tokens: np.ndarray) -> Any:
        with torch.inference_mode():
            return self._model(torch.as_tensor(tokens).long().to(self._device), use_cache=False)

    def _capture(self, tokens: np.ndarray, wanted: set[int]) -> dict[int, np.ndarray]:
        seen = {}

        def keep(block: int, _module: Any, inputs: tuple[Any, ...], output: Any = None) -> None:
            value = inputs if output is None else output
            value = value[0] if isinstance(value, tuple | list) else value
            seen[block] = value.float().cpu().numpy().copy()
            if len(seen) == len(wanted):
                raise _DeepEnough

        with ExitStack() as hooks, suppress(_DeepEnough):
            for block in wanted:
                register = (
                    self._blocks[block - 1].register_forward_hook
                    if block
                    else self._model.get_output_embeddings().register_forward_pre_hook
                )
                hooks.enter_context(register(partial(keep, block)))
            self._call(tokens)
        return seen

    def _statistics(self, hidden: np.ndarray, pack: Pack) -> tuple[np.ndarray, np.ndarray]:
        """Each target's likelihood and entropy, and the number tokens' logits before it.

        Feeds chunks to the model's own head, which may cap or scale its logits.
        """
        source, token = np.asarray(pack.targets.source), np.asarray(pack.targets.token)
        statistics = np.zeros((len(hidden), 2), np.float32)
        numbers = np.zeros((len(hidden), len(self._numbers)), np.float32)
        head = self._model.get_output_embeddings()
        for start in range(0, int(np.asarray(pack.targets.number)), LOGIT_ROWS):
            rows = slice(start, start + LOGIT_ROWS)
            chunk = torch.as_tensor(hidden[source[rows]][None]).to(self._device, self._model.dtype)
            with head.register_forward_pre_hook(lambda _module, _inputs, chunk=chunk: (chunk,)):
                logits = self._call(token[None, :1]).logits[0].float().cpu().numpy()
            statistics[rows] = likelihood_and_entropy(logits, token[rows])
            numbers[rows] = logits[:, self._numbers]
        return statistics, numbers
