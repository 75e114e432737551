"""Detectors of earlier formats, rewritten as they are read. Format 1 is 2 without slips."""

import hashlib
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from georeason_jax.core.trace import Trace

Tree = dict[str, Any]


def migrate(description: Tree, tensors: Tree) -> tuple[Tree, Tree]:
    """The description, and the arrays by their place in it, in the present format."""
    version = description["format"]
    arrays = unflatten_dict(tensors, sep="/" if version < 3 else "|")
    if version < 3:
        description, arrays = _to_format_3(description, arrays)
    return _to_format_4(description, arrays) if version < 4 else (description, arrays)


def former_problem_key(trace: Trace) -> str:
    """How detectors of formats 1 to 3 know a problem that they saw."""
    prompt = "".join([*trace.context, trace.prompt])
    asked = "\0".join([*(content for _, content in trace.history), prompt])
    text = "".join((asked if trace.problem is None else trace.problem).split())
    return hashlib.blake2b(text.casefold().encode(errors="replace"), digest_size=8).hexdigest()


def _to_format_4(old: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    """The classifier and the head for the final answer become checks."""
    checks = [{"type": "Reasoning", "classifier": old["classifier"]}]
    moved = {f"checks/0.{place}": each for place, each in arrays.items()}
    if old.get("answers"):  # It read two fewer summaries of the risks, which came last.
        checks.append({"type": "Answer", "head": old["answers"]})
        head = moved["checks/1.head"] = arrays["answers"]
        for part, name, fill in (
            ("params", "slopes", 0),
            ("scaler", "mean", 0),
            ("scaler", "scale", 1),
        ):
            head[part][name] = np.pad(head[part][name], (0, 2), constant_values=fill)
    return old | {"checks": checks}, arrays | moved


def _to_format_3(old: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    moved: Tree = {role: arrays[role] for role in ("seen", "profile") if role in arrays}

    def classifier(place: str, role: str, threshold: float) -> Tree:
        head, own = dict(old[role]), dict(arrays.get(role, {}))
        if "weights" in own:  # One column of slopes, then an intercept for each cause.
            weights = own.pop("weights")[:, 0]
            count = len(own["idf"] if "idf" in own else own["scaler"]["mean"])
            own["params"] = {"slopes": weights[:count], "intercepts": weights[count:]}
        if "states" in head:
            head["causes"] = _causes(head.pop("states"), head["causal"])
        parts = {"head": own, "alignment": arrays.get("alignment")}
        moved.update({f"{place}.{name}": part for name, part in parts.items() if part})
        alignment = old.get("alignment")
        return {"type": "Classifier", "head": head, "threshold": threshold, "alignment": alignment}

    new = classifier("classifier", "head", old["threshold"])
    if "without_slips" in old:
        threshold = old["threshold_without_slips"]
        new["fallback"] = classifier("classifier.fallback", "without_slips", threshold)
    return old | {"classifier": new, "profile": old.get("profile")}, moved


def _causes(columns: list[str], causal: bool) -> list[list[Tree]]:
    """The evidence, in the order of the stored weights. Priors no longer matter."""

    def evidence(kind: str, column: str, **values: Any) -> Tree:
        return {"type": kind, "column": column, "variance": 0.0, **values}

    doubts = [evidence("States", name) for name in columns if name.startswith("doubt@")]
    pooled = [evidence("States", n) for n in columns if not n.startswith(("doubt@", "numbers"))]
    general = [*pooled, evidence("Shape", "tokens", causal=causal)]
    if not doubts:
        return [general]
    summaries = evidence("Fields", "numbers", names=["total_surprise", "total_entropy", "count"])
    surprise = evidence("Fields", "numbers", names=["greatest_surprise"], log=False)
    return [[*general, summaries], [summaries, surprise, *doubts]]
