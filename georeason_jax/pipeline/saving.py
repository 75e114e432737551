"""A detector on disk: one JSON file and one safetensors file, with no pickle."""

import hashlib
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load, save

from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, read_json, write_atomically, write_json
from georeason_jax.detectors.alignment import Alignment
from georeason_jax.detectors.baselines import Probe, Signal
from georeason_jax.detectors.catalogue import Fitted
from georeason_jax.detectors.controls import ControlTeacher
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.profile import Profile
from georeason_jax.detectors.student import Student
from georeason_jax.detectors.teacher import Teacher, Transport

FORMAT = 2  # Format 1 is the same, and never has slips.
DESCRIPTION, _ARRAYS = "detector.json", "arrays.safetensors"
_PARTS = (Hazard, Student, Teacher, ControlTeacher, Transport, Probe, Signal, Alignment, Profile)


@dataclass(frozen=True)
class Trained:
    """Everything that is saved of a detector.

    Attributes:
        origin: The model whose states it reads.
        seen: Keys of the problems that fitting or tuning saw.
    """

    name: str
    fitted: Fitted
    origin: Origin
    seen: np.ndarray = field(repr=False)
    profile: Profile | None = None


def check_free(folder: Path) -> None:
    """Refuses to replace a detector, or to hide the ones in a run."""
    if any(any(folder.glob(depth + DESCRIPTION)) for depth in ("", "*/", "fold-0/*/")):
        raise InputError(f"{folder} already holds a detector; choose another folder")


def _serialise(trained: Trained) -> tuple[dict[str, Any], bytes]:
    fitted = trained.fitted
    parts: dict[str, Any] = {
        "head": fitted.head,
        "alignment": fitted.alignment,
        "profile": trained.profile,
        "without_slips": fitted.without_slips and fitted.without_slips.head,
    }
    parts = {role: part for role, part in parts.items() if part is not None}
    arrays = {role: part.arrays for role, part in parts.items()}
    arrays["seen"] = np.array([int(key, 16) for key in np.unique(trained.seen)], np.uint64)
    flat = flatten_dict(arrays, sep="/")
    content = save({name: np.array(value, order="C") for name, value in flat.items()})
    description = {
        "format": FORMAT,
        "name": trained.name,
        "origin": asdict(trained.origin),
        "threshold": fitted.threshold,
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    if fitted.without_slips:
        description["threshold_without_slips"] = fitted.without_slips.threshold
    for role, part in parts.items():
        values = {f.name: getattr(part, f.name) for f in fields(part) if f.name != "arrays"}
        description[role] = {"type": type(part).__name__, **values}
    return description, content


def fingerprint(trained: Trained) -> str:
    """Changes with anything that is saved."""
    return hashlib.sha256(repr(_serialise(trained)[0]).encode()).hexdigest()


def save_trained(trained: Trained, folder: Path) -> None:
    """The description is written last, so a folder that has it is whole."""
    check_free(folder)
    description, content = _serialise(trained)
    write_atomically(folder / _ARRAYS, content)
    write_json(folder / DESCRIPTION, description)


def load_trained(folder: Path) -> Trained:
    description = read_json(folder / DESCRIPTION)
    check_format(description.get("format"), FORMAT, folder)
    content = (folder / _ARRAYS).read_bytes()
    if hashlib.sha256(content).hexdigest() != description["sha256"]:
        raise InputError(f"{folder / _ARRAYS} is damaged; remove {folder} and train it again")
    arrays = unflatten_dict(load(content), sep="/")

    def part(role: str) -> Any:
        if role not in description:
            return None
        values = dict(description[role])
        kind = {each.__name__: each for each in _PARTS}[values.pop("type")]
        return kind(**values, arrays=arrays.get(role, {}))

    alignment, plain = part("alignment"), part("without_slips")
    plain = plain and Fitted(plain, description["threshold_without_slips"], alignment)
    return Trained(
        description["name"],
        Fitted(part("head"), description["threshold"], alignment, plain),
        Origin(**description["origin"]),
        np.array([f"{key:016x}" for key in arrays["seen"].tolist()]),
        part("profile"),
    )
