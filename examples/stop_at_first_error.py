"""A model writes a solution, and its own states stop it at the first likely error."""

import sys
from collections.abc import Iterator

import numpy as np

from georeason_jax import Backbone, Detector
from georeason_jax.backbone.stream import Generator

PROMPT = "What is the sum of all two-digit multiples of 7? Work step by step."


def write_steps(backbone: Backbone, prompt: str, most_tokens: int) -> Iterator[str]:
    """Greedy decoding, which yields each paragraph as soon as it ends."""
    tokenizer, generator = backbone.encoder.tokenizer, Generator(backbone)
    opening = backbone.encoder.chat([("user", prompt)])
    tokens = tokenizer(opening, add_special_tokens=False)["input_ids"]
    start, yielded, steps = len(tokens), 0, [""]
    for _ in range(most_tokens):
        token = int(generator.next_logits(np.array(tokens)).argmax())
        if token == tokenizer.eos_token_id:
            break
        tokens.append(token)
        steps = tokenizer.decode(tokens[start:]).split("\n\n")
        yield from steps[yielded:-1]
        yielded = len(steps) - 1
    yield steps[-1]


detector = Detector.load("small", head="hazard_causal")
stream = detector.stream(PROMPT)
most_tokens = int(sys.argv[1]) if len(sys.argv) > 1 else 250
for step in filter(str.strip, write_steps(detector.backbone, PROMPT, most_tokens)):
    result = stream.add(step)
    print(f"[{result.p_error:.0%} risk so far] {step}")
    if result.first_error is not None:
        print(f"Stopped. {result.verdict}")
        break
