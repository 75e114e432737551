"""A random model that is cheap to run and as wide as SmolLM2-135M: stand_in.py OUT DATA...

Its states cost as much to train on as real ones.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from georeason_jax.commands.arguments import DEFAULT_MODEL
from georeason_jax.traces import read_traces

out, *data = sys.argv[1:]
texts = [trace.text_and_spans()[0] for trace in read_traces(data)]
tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL).train_new_from_iterator(texts, 1024)
tokenizer.save_pretrained(out)
narrow = {"intermediate_size": 32, "num_attention_heads": 1, "head_dim": 16}
config = LlamaConfig(vocab_size=len(tokenizer), hidden_size=576, num_hidden_layers=6, **narrow)
config.max_position_embeddings = 8192
torch.manual_seed(0)
AutoModelForCausalLM.from_config(config).save_pretrained(out)
