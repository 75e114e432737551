"""Exports token states from PyTorch: python export_states.py MODEL DATA BLOCK OUT.safetensors"""

import sys

import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from georeason_jax.backbone.tokens import Encoder
from georeason_jax.traces import read_traces

name, data, block, out = sys.argv[1:]
model, traces = AutoModel.from_pretrained(name).requires_grad_(False), read_traces([data])
encoded, arrays = Encoder(AutoTokenizer.from_pretrained(name)).encode(traces), {}
for trace, (tokens, spans) in zip(traces, encoded, strict=True):
    hidden = model(torch.tensor(tokens[None]).long(), output_hidden_states=True).hidden_states
    arrays[trace.id] = hidden[int(block)][0]  # (tokens, width)
    arrays[f"{trace.id}/spans"] = torch.tensor(spans[1:])  # (steps, 2): [start, stop)
save_file(arrays, out)
