"""Detectors of formats 1 and 2, rewritten as they are read. Format 1 is 2 without slips."""

from typing import Any

Tree = dict[str, Any]


def migrate(old: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    """The description and arrays in format 3."""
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
