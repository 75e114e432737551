"""What `Monitor` adds to `generate`: python benchmarks/monitoring.py DETECTOR DATA

The model is made to write real answers, so that both sides write the same, in steps of real length.
The monitor's own time is also taken directly, since a machine's drift can exceed it.
"""

import argparse
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from georeason_jax import Detector, Trace
from georeason_jax.checks import Reasoning
from georeason_jax.monitor import Monitor
from georeason_jax.traces import from_text, read_traces

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector")
parser.add_argument("data")
parser.add_argument("--traces", type=int, default=3)
args = parser.parse_args()

detector = Detector.load(args.detector, "hazard_causal", precision="float32")
name = detector.trained.origin.model
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(name)


class Timed(Monitor):
    """Scores each step, and never stops."""

    seconds = 0.0

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        start, stops = time.perf_counter(), super().__call__(*inputs, **options)
        self.seconds += time.perf_counter() - start
        return stops


def write(trace: Trace, monitor: Monitor | None) -> float:
    chat = [{"role": "user", "content": trace.prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    answer = [*tokenizer(trace.response)["input_ids"], tokenizer.eos_token_id]
    first, start = inputs["input_ids"].shape[1], time.perf_counter()
    with monitor or nullcontext():
        model.generate(
            **inputs,
            max_new_tokens=len(answer),
            stopping_criteria=[monitor] if monitor else [],
            prefix_allowed_tokens_fn=lambda _, ids: [answer[len(ids) - first]],
        )
    return time.perf_counter() - start


blind = Reasoning(replace(detector.trained.classifier, threshold=2))
never = Detector(replace(detector.trained, checks=(blind,)))
given = sorted(read_traces([args.data])[:40], key=lambda trace: trace.characters)[: 1 + args.traces]
warm_up, *traces = (from_text(t.prompt, t.text_and_spans()[0], "paragraph") for t in given)
write(warm_up, Timed(never, model, tokenizer))
for trace in traces:
    plain, watched = write(trace, None), write(trace, monitor := Timed(never, model, tokenizer))
    [ours], theirs = monitor.results(), detector.score_traces([trace])[0]
    assert ours is not None
    gap = max(abs(a.p_wrong - b.p_wrong) for a, b in zip(ours.steps, theirs.steps, strict=True))
    print(
        f"{len(trace.steps)} steps: {plain:.2f} s alone, {watched:.2f} s monitored, of which "
        f"{monitor.seconds / watched:.1%} in the monitor; scores differ by {gap:.0e}",
        flush=True,
    )
