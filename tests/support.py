"""Tiny models and data that need no download and no torch."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from georeason_jax.cli import main
from georeason_jax.core.data import TOKENS, StepData
from georeason_jax.detectors.heads import Split
from georeason_jax.traces import from_text, generated_traces, to_record

ROOT = Path(__file__).parents[1]
QUICK = ["--teacher.epochs", 6, "--student.epochs", 6, "--student.learning-rate", 0.02]
QUICK += ["--student.hidden", 8, "--lens.rank", 4, "--draws", 50, "--depths", "[0.7]"]
TEMPLATE = (
    "<s>{% for m in messages %}{{ '<|bot|>' if m.role == 'assistant' else '<|user|>' }}"
    "{{ m.content }}<|end|>\n{% endfor %}{{ '<|bot|>' * add_generation_prompt }}"
)


def cli(*words):
    return main([str(word) for word in words])


def start(*words, prelude="", **environment):
    """The command in a process of its own, after the statements in `prelude`."""
    module = "import runpy; runpy.run_module('georeason_jax', run_name='__main__')"
    return subprocess.Popen(
        [sys.executable, "-c", f"{prelude}\n{module}", *map(str, words)],
        env=os.environ | {key: str(value) for key, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out


@contextmanager
def serving(run, **environment):
    """A server on a free port, once it answers: its URL and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = start("serve", "--detector", run, "--port", port, **environment)
    try:
        assert any("running on" in line for line in process.stderr)
        for pipe in (process.stdout, process.stderr):  # A full pipe would stop the server.
            threading.Thread(target=pipe.read, daemon=True).start()
        yield f"http://127.0.0.1:{port}", process
    finally:
        process.kill()
        process.wait()


def write_tokenizer(folder, words=300, template=TEMPLATE):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=words,
        special_tokens=["<s>", "<|user|>", "<|end|>", "<|bot|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        [t.prompt + " ".join(t.steps) for t in generated_traces(40)], trainer
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "<|end|>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))


def write_llama(folder, seed=0, width=32, blocks=3, words=300):
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        return (rng.standard_normal((rows, columns)) / columns**0.5).astype(np.float32)

    tensors = {
        "model.embed_tokens.weight": 8 * matrix(words, width),
        "model.norm.weight": np.ones(width, "f"),
    }
    shapes = {"self_attn.q": (width, width), "self_attn.o": (width, width)}
    shapes |= {"self_attn.k": (width // 2, width), "self_attn.v": (width // 2, width)}
    shapes |= {"mlp.gate": (64, width), "mlp.up": (64, width), "mlp.down": (width, 64)}
    for block in range(blocks):
        tensors |= {f"model.layers.{block}.{n}_proj.weight": matrix(*s) for n, s in shapes.items()}
        for norm in ("input", "post_attention"):
            tensors[f"model.layers.{block}.{norm}_layernorm.weight"] = np.ones(width, "f")
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": 64,
        "num_hidden_layers": blocks,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": words,
        "max_position_embeddings": 1024,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, words)
    return folder


def marked_traces(count, seed=0):
    """Problems whose first error shows in the text, so that even a random model can find it."""
    return [
        replace(
            t,
            steps=[
                s + (" ?????" if i == t.first_error else " .....") for i, s in enumerate(t.steps)
            ],
            source="marked",
        )
        for t in generated_traces(count, seed)
    ]


THINGS = ["pool", "gym", "cafe", "shop", "hall", "park", "bank", "lake"]
INVENTED = "QQQQQQQQ"  # Even a random model can see it.


def grounded(count, seed):
    """Two paragraphs of two sentences. One sentence in five gets an invented word."""
    rng, traces = np.random.default_rng(seed), []
    for number in range(count):
        facts = [f"The {t} opens at {rng.integers(1, 99)}." for t in rng.permutation(THINGS)[:4]]
        said = [f.replace("opens", f"opens {INVENTED}") if rng.random() < 0.2 else f for f in facts]
        text = "{} {}\n\n{} {}".format(*said)
        spans = [(i, i + len(INVENTED)) for i in range(len(text)) if text.startswith(INVENTED, i)]
        fields = {"context": facts, "wrong_spans": spans, "id": str(number), "source": "town"}
        trace = from_text("When?", text, **fields)
        traces.append(
            replace(trace, first_error=int(spans[0][0] > text.index("\n")) if spans else None)
        )
    return traces


def write_traces(path, traces):
    path.write_text("".join(json.dumps(to_record(trace)) + "\n" for trace in traces))
    return path


def read_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def planted(count=240, signal=3.0, width=11, seed=0):
    """Gaussian states in `mean@1`, with `signal` added along one axis at each first error."""
    rng, traces, labels = np.random.default_rng(seed), [], []
    for _ in range(count):
        steps = rng.integers(5, 9)
        states = rng.standard_normal((1 + steps, width)).astype(np.float32)
        labels.append(rng.integers(steps) if rng.random() < 0.5 else -1)
        states[1 + labels[-1], 0] += signal * (labels[-1] >= 0)
        traces.append({"mean@1": states, TOKENS: rng.integers(5, 50, (1 + steps, 1)).astype("f")})
    return StepData.of(traces, labels)


def thirds(data):
    """A training and validation split, and test traces."""
    part = np.arange(len(data)) % 4
    return Split(data.take(part < 2), data.take(part == 2)), data.take(part == 3)
