"""Finds a saved detector: the bundled one, a folder, a run, or a hub id."""

import re
from pathlib import Path

from georeason_jax.core.errors import InputError
from georeason_jax.detectors.catalogue import scorers
from georeason_jax.scoring.saving import DESCRIPTION

BUNDLED = Path(__file__).parent / "bundled"
CAUSAL = "hazard_causal"  # A `hazard` that looks at no later step serves as this too.


def find_root(location: str | Path | None) -> Path:
    """A bundled detector's name, a folder or a hub id, as a folder. A user's own folder wins."""
    name = "default" if location is None else location
    if location is not None and (folder := Path(location).expanduser()).is_dir():
        return folder
    bundled = {folder.name: folder for folder in BUNDLED.iterdir()}
    return bundled.get(str(name)) or _download(str(name))


def find_detector(location: str | Path | None, head: str | None = None) -> Path:
    """The folder of one detector. Of a run with several folds, the first fold's."""
    root = find_root(location)
    parents = (root, root / "fold-0")
    names = [head, *["hazard"] * (head == CAUSAL)] if head else scorers()
    named = [parent / name for name in names for parent in parents]
    for folder in [root, *named]:
        if (folder / DESCRIPTION).is_file():
            return folder
    present = sorted(path.parent.name for p in parents for path in p.glob(f"*/{DESCRIPTION}"))
    remedy = f"it has {', '.join(present)}" if present else "give the --out of `georeason train`"
    raise InputError(f"{root} has no {head or 'scoring'} detector; {remedy}")


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or Path(name).parent.is_dir():
        raise InputError(f"there is no detector folder {name}; check the path")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*arrays.safetensors"]))
    except Exception as error:  # The hub's client raises many unrelated types.
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"{name} is not a folder, and the hub says: {reason}") from error
