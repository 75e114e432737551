"""A detector on disk: one JSON file and one safetensors file, with no pickle."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load, save

from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, read_json, write_atomically, write_json
from georeason_jax.detectors import catalogue  # noqa: F401 (it defines the heads)
from georeason_jax.detectors.classifier import Classifier, of_the_model
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import PARTS, Part
from georeason_jax.detectors.profile import Profile
from georeason_jax.scoring.migration import migrate

FORMAT = 3
DESCRIPTION, _ARRAYS = "detector.json", "arrays.safetensors"
_ROLES = ("classifier", "profile", "answers")


@dataclass(frozen=True)
class Trained:
    """Everything that is saved of a detector.

    Attributes:
        origin: The model whose states it reads.
        seen: Keys of the problems that fitting or tuning saw.
        answers: The head for the final answer, if it was trained on outcomes.
    """

    name: str
    classifier: Classifier
    origin: Origin
    seen: np.ndarray = field(repr=False)
    profile: Profile | None = None
    answers: Hazard | None = None

    @property
    def columns(self) -> list[str]:
        """The readouts that scoring needs."""
        return of_the_model(
            [*self.classifier.columns, *(self.answers.columns if self.answers else ())]
        )


def check_free(folder: Path) -> None:
    """Refuses to replace a detector, or to hide the ones in a run."""
    if any(any(folder.glob(depth + DESCRIPTION)) for depth in ("", "*/", "fold-0/*/")):
        raise InputError(f"{folder} already holds a detector; choose another folder")


def _describe(value: Any, arrays: dict[str, Any], place: str) -> Any:
    """A part as JSON. Its arrays, and those of the parts in it, go to `arrays`."""
    if isinstance(value, tuple | list):
        return [_describe(item, arrays, f"{place}/{i}") for i, item in enumerate(value)]
    if not isinstance(value, Part):
        return value
    values = dict(vars(value))
    arrays[place] = values.pop("arrays", {})
    described = {name: _describe(item, arrays, f"{place}.{name}") for name, item in values.items()}
    return {"type": type(value).__name__, **described}


def _rebuild(value: Any, arrays: dict[str, Any], place: str) -> Any:
    if isinstance(value, list):
        return tuple(_rebuild(item, arrays, f"{place}/{i}") for i, item in enumerate(value))
    if not (isinstance(value, dict) and "type" in value):
        return value
    values = {name: _rebuild(item, arrays, f"{place}.{name}") for name, item in value.items()}
    if (kind := values.pop("type")) not in PARTS:
        raise InputError(f"it uses {kind}; first import the module that defines that")
    return PARTS[kind](**values, **({"arrays": arrays[place]} if place in arrays else {}))


def _serialise(trained: Trained) -> tuple[dict[str, Any], bytes]:
    arrays = {"seen": np.array([int(key, 16) for key in np.unique(trained.seen)], np.uint64)}
    parts = {role: _describe(getattr(trained, role), arrays, role) for role in _ROLES}
    flat = flatten_dict(arrays, sep="|")
    content = save({name: np.array(value, order="C") for name, value in flat.items()})
    description = {"format": FORMAT, "name": trained.name, "origin": asdict(trained.origin)}
    return description | {"sha256": hashlib.sha256(content).hexdigest(), **parts}, content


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
    """Opens a detector of any released format."""
    description, content = read_json(folder / DESCRIPTION), (folder / _ARRAYS).read_bytes()
    try:
        check_format(description["format"], FORMAT, folder)
        if hashlib.sha256(content).hexdigest() != description["sha256"]:
            raise InputError(f"{_ARRAYS} is damaged; restore it, or train the detector again")
        if description["format"] < FORMAT:
            description, arrays = migrate(description, unflatten_dict(load(content), sep="/"))
        else:
            arrays = unflatten_dict(load(content), sep="|")
        parts = {"answers": None} | description
        classifier, profile, answers = (_rebuild(parts[role], arrays, role) for role in _ROLES)
        for each in filter(None, [classifier, classifier.fallback]):
            _check_threshold(each)
        seen = np.array([f"{key:016x}" for key in arrays["seen"].tolist()])
        origin = Origin(**description["origin"])
        return Trained(description["name"], classifier, origin, seen, profile, answers)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / DESCRIPTION} is damaged ({type(error).__name__}: {error}); restore it, or "
            "train the detector again"
        ) from error


def _check_threshold(classifier: Classifier) -> None:
    # Just above 1 is how a fitted detector says that it flags nothing.
    low, high = (-1e30, 1e30) if getattr(classifier.head, "unbounded", False) else (0, 1 + 1e-6)
    if isinstance(classifier.threshold, bool) or not low <= classifier.threshold <= high:
        raise InputError(f"its threshold is {classifier.threshold}; give a number from 0 to 1")
