"""The usual ways to get step states from transformers. torch loads only when one is started."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax import Trace

# Qwen2.5's width, MLP width, query heads and key heads. Both have 28 blocks.
SHAPES = {"1.5B": (1536, 8960, 12, 2), "7B": (3584, 18944, 28, 4)}


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def peak_bytes() -> int:
    import torch

    return torch.cuda.max_memory_allocated() if _device() == "cuda" else 0


def start(
    kind: str, name: str, precision: str, layout: str = "answer"
) -> Callable[[Sequence[Trace]], list[np.ndarray]]:
    """`usual` is the causal LM with all hidden states, one trace a call.

    `tuned` is the base model with SDPA and no cache, in batches of sorted lengths that need no
    mask. Its batch size is the fastest of three, timed during the cold round. `compiled` adds
    `torch.compile`.
    """
    import torch
    from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

    from georeason_jax.backbone.layout import LAYOUTS

    encoder, device = LAYOUTS[layout](AutoTokenizer.from_pretrained(name)), _device()
    loader = AutoModelForCausalLM if kind == "usual" else AutoModel
    model = loader.from_pretrained(
        name, dtype=getattr(torch, precision), attn_implementation="sdpa"
    )
    model.to(device).base_model.norm = torch.nn.Identity()  # The states come before the last norm.
    model = torch.compile(model, dynamic=True) if kind == "compiled" else model

    def forward(ids: Any) -> Any:
        if kind == "usual":
            return model(ids, output_hidden_states=True).hidden_states[-1]
        return model(ids, use_cache=False).last_hidden_state

    @torch.inference_mode()
    def run(traces: Sequence[Trace], budget: int) -> list[np.ndarray]:
        encoded, pooled = encoder.encode(traces), {}
        waiting = sorted(range(len(traces)), key=lambda i: -len(encoded[i].tokens))
        while waiting:
            longest = len(encoded[waiting[0]].tokens)
            near = sum(len(encoded[i].tokens) > 0.9 * longest for i in waiting)
            batch = waiting[: min(near, max(1, budget // longest))]
            waiting = waiting[len(batch) :]
            ids = np.stack(
                [np.pad(encoded[i].tokens, (0, longest - len(encoded[i].tokens))) for i in batch]
            )
            for index, hidden in zip(
                batch, forward(torch.tensor(ids).long().to(device)), strict=True
            ):
                spans = encoded[index].spans[1:].tolist()
                pooled[index] = torch.stack([hidden[a:b].float().mean(0) for a, b in spans])
        return [pooled[index].cpu().numpy() for index in range(len(traces))]

    budgets = (
        [0] if kind == "usual" else [0, 2048, 8192] if device == "cpu" else [8192, 16384, 32768]
    )

    def tuned(traces: Sequence[Trace]) -> list[np.ndarray]:
        if len(budgets) == 1:
            return run(traces, budgets[0])
        seconds, states = {}, run(traces[:1], 0) if device == "cpu" else run(traces, budgets[0])
        for budget in budgets:
            began, states = time.perf_counter(), run(traces, budget)
            seconds[budget] = time.perf_counter() - began
        budgets[:] = [min(seconds, key=seconds.__getitem__)]
        return states

    return tuned


def random_qwen(shape: str, folder: Path, tokenizer: Any) -> str:
    """Saves random weights in a real model's shape."""
    import torch
    from transformers import AutoModelForCausalLM, Qwen2Config

    width, inner, heads, key_heads = SHAPES[shape]
    config = Qwen2Config(
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        num_hidden_layers=28,
    )
    with torch.device(_device()):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()
    tokenizer.save_pretrained(folder)
    return str(folder)


def matmul_limit(name: str) -> float:
    """Tokens a second if the model's linear layers ran at the rate of one large bfloat16 matmul."""
    import torch
    from torch.utils.benchmark import Timer
    from transformers import AutoConfig

    config, square = (
        AutoConfig.from_pretrained(name),
        torch.randn(8192, 8192, device=_device()).bfloat16(),
    )
    rate = 2 * 8192**3 / Timer("x @ x", globals={"x": square}).timeit(20).median
    attention = (
        2 * config.hidden_size * (1 + config.num_key_value_heads / config.num_attention_heads)
    )
    return rate / (
        2
        * config.num_hidden_layers
        * config.hidden_size
        * (attention + 3 * config.intermediate_size)
    )
