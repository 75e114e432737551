"""A detector on disk: one JSON file and one safetensors file, with no pickle."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import load, save

from georeason_jax.checks import Check, Reasoning
from georeason_jax.checks.check import columns_of_checks
from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, read_json, write_atomically, write_json
from georeason_jax.core.trace import Trace
from georeason_jax.detectors import catalogue  # noqa: F401 (it defines the heads)
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.heads import PARTS, Part
from georeason_jax.detectors.profile import Profile
from georeason_jax.scoring.migration import former_problem_key, migrate

FORMAT = 4
DESCRIPTION, _ARRAYS = "detector.json", "arrays.safetensors"
_ROLES = ("checks", "profile")


@dataclass(frozen=True)
class Trained:
    """Everything that is saved of a detector.

    Attributes:
        checks: In the order in which they run. The first is the reasoning check.
        origin: The model whose states it reads.
        seen: Keys of the problems that fitting or tuning saw.
    """

    name: str
    checks: tuple[Check, ...]
    origin: Origin
    seen: np.ndarray = field(repr=False)
    profile: Profile | None = None

    @property
    def classifier(self) -> Classifier:
        first = self.checks[0]
        assert isinstance(first, Reasoning)
        return first.classifier

    @property
    def columns(self) -> list[str]:
        """The readouts that scoring may need."""
        return columns_of_checks(self.checks)

    def with_check(self, check: Check) -> "Trained":
        """With this check in place of the one of its kind, or else last."""
        checks = {each.kind: each for each in (*self.checks, check)}
        return replace(self, checks=tuple(checks.values()))

    def growing(self) -> "Trained":
        """The form for an answer that may go on."""
        return replace(self, checks=tuple(check.growing() for check in self.checks))

    def has_seen(self, traces: Iterable[Trace]) -> np.ndarray:
        """`(traces,)`: true where fitting or tuning saw the problem."""
        keys = [(trace.problem_key, former_problem_key(trace)) for trace in traces]
        return np.logical_or(*np.isin(np.reshape(keys, (-1, 2)), self.seen).T)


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
    return {"type": value.saved_name(), **described}


def _rebuild(value: Any, arrays: dict[str, Any], place: str) -> Any:
    if isinstance(value, list):
        return tuple(_rebuild(item, arrays, f"{place}/{i}") for i, item in enumerate(value))
    if not (isinstance(value, dict) and "type" in value):
        return value
    values = {name: _rebuild(item, arrays, f"{place}.{name}") for name, item in value.items()}
    own = {"arrays": arrays[place]} if place in arrays else {}
    return _part(values.pop("type"))(**values, **own)


def _part(name: str) -> type[Part]:
    """The class of this name or, if its module has moved, the one user's class so called."""
    if name in PARTS:
        return PARTS[name]
    alike = [part for key, part in PARTS.items() if key.endswith(f".{name.rpartition('.')[2]}")]
    if len(alike) != 1:
        raise InputError(f"it uses {name}; first import the module that defines that")
    return alike[0]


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
        description, arrays = migrate(description, load(content))
        checks, profile = (_rebuild(description[role], arrays, role) for role in _ROLES)
        for each in filter(None, [checks[0].classifier, checks[0].classifier.fallback]):
            _check_threshold(each)
        seen = np.array([f"{key:016x}" for key in arrays["seen"].tolist()])
        origin = Origin(**description["origin"])
        return Trained(description["name"], checks, origin, seen, profile)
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
