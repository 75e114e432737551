"""Runs any other causal language model through PyTorch, with the same packs and readouts."""

import copy
import inspect
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import AutoModelForCausalLM, DynamicCache

from georeason_jax.backbone.engine import Needs
from georeason_jax.backbone.logits import LOGIT_ROWS, likelihood_and_entropy
from georeason_jax.backbone.packing import Pack
from georeason_jax.backbone.rope import yarn_gain
from georeason_jax.core.cluster import own_gpus
from georeason_jax.core.errors import InputError
from georeason_jax.readouts import Targets, TokenStates

_HEAD = 0  # In place of a block's number: the input of the output matrix.


class _DeepEnough(Exception):
    """Ends a forward pass once everything asked for has been seen."""


def _load(folder: Path, config: Any, dtype: Any, remote_code: bool, random: bool) -> Any:
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    if "attn_factor" in rope:  # transformers does not know this spelling.
        rope.setdefault("attention_factor", yarn_gain(rope, rope["factor"]))
    options = {"dtype": dtype, "trust_remote_code": remote_code}
    try:
        if random:
            with torch.random.fork_rng():
                torch.manual_seed(0)
                return AutoModelForCausalLM.from_config(config, **options).eval(), set()
        model, report = AutoModelForCausalLM.from_pretrained(
            folder, config=config, output_loading_info=True, **options
        )
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0][:300]
        raise InputError(
            f"transformers cannot load {folder} as a causal language model ({cause}). Install "
            "what it names, use the unquantised text model, or train on exported states."
        ) from error
    return model, set(report["missing_keys"])


def find_blocks(model: Any) -> Any:
    """The list of a model's transformer blocks."""
    count = model.config.get_text_config().num_hidden_layers
    lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    if not (stacks := [each for each in lists if len(each) == count]):
        raise InputError(
            f"cannot find the blocks of {model.name_or_path}; train on exported states"
        )
    return max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters()))


class TorchEngine:
    """Reads the residual stream with hooks on the model's blocks."""

    replicas = 1
    # Some models read the row's length (dynamic RoPE, LongRoPE), which would reach a shared prefix.
    shares_prefixes = False

    def __init__(
        self, folder: Path, config: Any, precision: str, remote_code: bool, random: bool = False
    ) -> None:
        if precision not in ("float32", "bfloat16"):
            raise InputError(f"{precision} needs the JAX decoder; use float32 or bfloat16")
        self.device = "cpu"
        if gpus := torch.cuda.device_count():  # Processes on one host must not share the first.
            self.device = f"cuda:{(own_gpus(os.environ) or [jax.process_index()])[0] % gpus}"
        model, missing = _load(folder, config, getattr(torch, precision), remote_code, random)
        self.model, self._folder = model.to(self.device), folder
        head = model.get_output_embeddings()
        in_head = tuple(f"{name}." for name, module in model.named_modules() if module is head)
        if lost := sorted(name for name in missing if not name.startswith(in_head)):
            raise InputError(f"{folder} has no tensor {lost[0]!r}, which its config calls for")
        self._has_head = not missing
        self._blocks = find_blocks(model)

    def run(self, pack: Pack, needs: Needs) -> TokenStates:
        if needs.logits and not self._has_head:
            raise InputError(
                f"{self._folder} has no output head, so it predicts no tokens; use the whole "
                "language model, or detectors without slips and likelihoods"
            )
        hidden: dict[int | None, np.ndarray] = {}
        for places, seen in self._passes(pack, needs.blocks | {_HEAD for _ in range(needs.logits)}):
            for block, states in seen.items():
                shape = (len(pack.tokens), states.shape[-1])
                hidden.setdefault(block, np.zeros(shape, np.float32))[places] = states
        head = _TorchHead(self, hidden.pop(_HEAD)) if needs.logits else None
        return TokenStates(hidden, pack.slots, pack.targets, head=head)

    def gather(self, results: Any) -> Any:
        return results

    def _passes(self, pack: Pack, wanted: set[int]) -> Iterator[tuple[np.ndarray, dict[int, Any]]]:
        for path, branches in zip(pack.paths, pack.branches, strict=True):
            yield path, self._capture(pack.tokens[path], wanted)
            # Each branch continues a copy of the cache, so that nothing later sees it.
            cache, read = DynamicCache(config=self.model.config) if branches else None, 0
            for seen, places in sorted(branches, key=lambda branch: branch[0]):
                if seen > read:
                    self._capture(pack.tokens[path[read:seen]], wanted, cache, read)
                read = seen
                yield places, self._capture(pack.tokens[places], wanted, copy.deepcopy(cache), seen)

    def call(self, tokens: np.ndarray, cache: Any = None, start: int = 0) -> Any:
        ids = torch.as_tensor(tokens[None]).long().to(self.device)
        options: dict[str, Any] = {"use_cache": False}
        if cache is not None:
            positions = start + torch.arange(len(tokens), device=self.device)[None]
            renamed = "cache" in inspect.signature(self.model.forward).parameters
            options = {"use_cache": True, "position_ids": positions}
            options["cache" if renamed else "past_key_values"] = cache
        with torch.no_grad():
            return self.model(ids, **options)

    def _capture(
        self, tokens: np.ndarray, wanted: set[int], cache: Any = None, start: int = 0
    ) -> dict[int, np.ndarray]:
        seen = {}

        def keep(block: int, _module: Any, inputs: tuple[Any, ...], output: Any = None) -> None:
            value = inputs if output is None else output
            value = value[0] if isinstance(value, tuple | list) else value
            seen[block] = value[0].float().cpu().numpy().copy()
            if len(seen) == len(wanted):
                raise _DeepEnough

        with ExitStack() as hooks, suppress(_DeepEnough):
            for block in wanted:
                register = (
                    self.model.get_output_embeddings().register_forward_pre_hook
                    if block == _HEAD
                    else self._blocks[block - 1].register_forward_hook
                )
                hooks.enter_context(register(partial(keep, block)))
            self.call(tokens, cache, start)
        return seen


@dataclass(frozen=True)
class _TorchHead:
    """An `OutputHead` that feeds chunks to the model's own, which may cap or scale its logits."""

    engine: TorchEngine
    hidden: np.ndarray

    def _chunks(self, targets: Targets) -> Iterator[tuple[slice, np.ndarray]]:
        model, source = self.engine.model, np.asarray(targets.source)
        head = model.get_output_embeddings()
        for start in range(0, int(np.asarray(targets.number)), LOGIT_ROWS):
            rows = slice(start, start + LOGIT_ROWS)
            x = torch.as_tensor(self.hidden[source[rows]][None]).to(self.engine.device, model.dtype)
            with head.register_forward_pre_hook(lambda _module, _inputs, x=x: (x,)):
                logits = self.engine.call(np.zeros(1, int)).logits[0]
            yield rows, logits.float().cpu().numpy()

    def logits(self, ids: np.ndarray, targets: Targets) -> jax.Array:
        result = np.zeros((len(self.hidden), len(ids)), np.float32)
        for rows, logits in self._chunks(targets):
            result[rows] = logits[:, ids]
        return jnp.asarray(result)

    def statistics(self, targets: Targets) -> jax.Array:
        result = np.zeros((len(self.hidden), 2), np.float32)
        for rows, logits in self._chunks(targets):
            result[rows] = likelihood_and_entropy(logits, np.asarray(targets.token)[rows])
        return jnp.asarray(result)
