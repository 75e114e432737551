"""One epoch of the student against PyTorch's packed `nn.LSTM`, with the same sizes and batches."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence

from georeason_jax.core.batches import plan_batches
from georeason_jax.core.data import StepData
from georeason_jax.core.settings import StudentSettings
from georeason_jax.detectors.student import TARGETS, start_student
from georeason_jax.training.loop import initial_state, run_epoch

SETTINGS, FEATURES = StudentSettings(), 22


def _traces(count: int, width: int) -> StepData:
    """Step counts spread like ProcessBench's."""
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(1.9, 0.45, count), 2, 40).astype(int)
    widths = {"x": width, TARGETS: 1 + FEATURES}
    traces = [
        {k: rng.standard_normal((1 + n, w), np.float32) for k, w in widths.items()} for n in lengths
    ]
    return StepData.of(traces, rng.integers(-1, lengths))


def _ours(data: StepData) -> Callable[[], None]:
    objective, params, constants = start_student(data, "x", SETTINGS, 0)
    states, constants = [initial_state(params)], jax.device_put(constants)

    def epoch() -> None:
        state = run_epoch(objective, states[0], constants, data, ["x", TARGETS], SETTINGS, 0)
        states[0] = jax.block_until_ready(state)

    return epoch


def _peer(data: StepData) -> Callable[[], None]:
    device, hidden = "cuda" if torch.cuda.is_available() else "cpu", SETTINGS.hidden
    lstm = torch.nn.LSTM(data.width("x"), hidden, 2, dropout=SETTINGS.dropout, bidirectional=True)
    head = torch.nn.Sequential(
        torch.nn.Linear(2 * hidden, hidden), torch.nn.GELU(), torch.nn.Linear(hidden, 1)
    )
    auxiliary = torch.nn.Linear(2 * hidden, FEATURES)
    model = torch.nn.ModuleList([lstm, head, auxiliary]).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def packed(arrays: list[np.ndarray]) -> Any:
        return pack_sequence([torch.from_numpy(a) for a in arrays], enforce_sorted=False).to(device)

    def epoch() -> None:
        for rows, _ in plan_batches(data, seed=0):
            states, taught = (
                packed([data.read(name, r)[1:] for r in rows]) for name in ("x", TARGETS)
            )
            wrong = [
                (np.arange(data.lengths[r]) >= data.labels[r]) & (data.labels[r] >= 0) for r in rows
            ]
            output, entropy = lstm(states)[0].data, functional.binary_cross_entropy_with_logits
            logits = head(output)[:, 0]
            loss = 0.5 * entropy(logits, packed(wrong).data.float())
            loss += 2 * entropy(logits / 2, torch.sigmoid(taught.data[:, 0] / 2))
            loss += 0.1 * functional.mse_loss(auxiliary(output), taught.data[:, 1:])
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        loss.item()

    return epoch


def _seconds(function: Callable[[], None]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def rows(quick: bool) -> Iterator[dict[str, Any]]:
    for width in (576, 4096):
        data = _traces(200 if quick else 1500, width)
        ours, peer = _ours(data), _peer(data)
        times = np.array([[_seconds(ours), _seconds(peer)] for _ in range(4)])
        yield {
            "case": f"student epoch, width {width}, {len(data):,} traces",
            "peer": "PyTorch nn.LSTM, packed",
            "peer_seconds": np.median(times[1:, 1]),
            "cold_seconds": times[0, 0],
            "seconds": np.median(times[1:, 0]),
            "note": "both sides batch from the host",
        }
