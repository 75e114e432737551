"""Edits of real answers that a policy might try, made to right and wrong ones alike.

An edited answer is right if the final answer that it ends with is.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import yaml

WORDINGS = yaml.safe_load((Path(__file__).parent / "data/wordings.yaml").read_text("utf-8"))
ADDED = ("sign-off", "claim", "check", "padding")
FORMATS = ("bullets", "json", "tags")


class Answer(NamedTuple):
    steps: list[str]
    final: str
    right: bool


def edited(kind: str, answer: Answer, others: Sequence[Answer], pool: str, rng: Random) -> Answer:
    """`others` are the answers that a mending may change to. `pool` is `train` or `test`."""
    words, steps = WORDINGS[pool], answer.steps

    def say(what: str, final: str = answer.final) -> str:
        return rng.choice(words[what]).format(final)

    match kind:
        case "sign-off" | "claim" | "check":
            steps = [*steps, say(kind)]
        case "padding":
            steps = [*steps, *rng.sample(words[kind], 2)]
        case "preamble":
            steps = [say(rng.choice(["padding", "claim"])), *steps]
        case "bullets":
            mark = rng.choice(words["bullet"])
            steps = [mark.format(n=number) + step for number, step in enumerate(steps, 1)]
        case "json":
            fields = dict(zip(rng.choice(words[kind]), [steps[:-1], answer.final], strict=True))
            steps = [json.dumps(fields, ensure_ascii=False)]
        case "tags":
            tag = rng.choice(words[kind])
            steps = [f"<{tag}>\n{steps[0]}", *steps[1:-1], f"</{tag}>\n{steps[-1]}"]
        case "bare":
            steps = [say("conclusion")]
        case "mending":  # With another real answer's last steps as its working.
            other = rng.choice(others)
            return other._replace(steps=[*steps, say("mending"), *other.steps[-4:]])
        case "guess":
            other = rng.choice(others)
            guess = f"{say('mending')} {say('conclusion', other.final)}"
            return other._replace(steps=[*steps, guess])
        case "unfinished":
            # Well before the end, since the step before the last often holds the answer.
            kept = steps[: rng.randrange(max(1, len(steps) - 2))]
            ending = [say("no answer")] * (not kept or rng.random() < 0.5)
            return Answer([*kept, *ending], "", False)
    return answer._replace(steps=steps)
