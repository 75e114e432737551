"""Orbax checkpoints of a training state, which load on any number of devices."""

import logging
import shutil
import threading
from pathlib import Path
from typing import Any, TypeVar

import jax

logger = logging.getLogger(__name__)

State = TypeVar("State")
_ORBAX = threading.Lock()  # It numbers its operations with one counter for all threads.


def _saved(folder: Path) -> list[Path]:
    """Finished checkpoints, newest first. Orbax gives unfinished ones a suffix."""
    return sorted(folder.resolve().glob("[0-9]" * 6), reverse=True)


def _checkpointer() -> Any:
    """Each process trains its own folds, so Orbax must not wait for the others.

    Its v1 API always does, to compare their paths, and so cannot be used.
    """
    import orbax.checkpoint as ocp

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"process{me}"
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save(folder: Path, epoch: int, state: Any) -> None:
    """Writes the state, then removes all but this checkpoint and the one before it."""
    folder.mkdir(parents=True, exist_ok=True)
    leaves = jax.device_get(jax.tree.leaves(state))
    with _ORBAX:
        _checkpointer().save(folder.resolve() / f"{epoch:06d}", leaves, force=True)
    for old in _saved(folder)[2:]:
        shutil.rmtree(old)


def restore(folder: Path, like: State) -> State:
    """The newest readable checkpoint, placed as `like` is; or `like` if there is none."""
    leaves, structure = jax.tree.flatten(like)
    for path in _saved(folder):
        try:
            with _ORBAX:
                loaded = _checkpointer().restore(path, jax.device_get(leaves))
        except Exception:  # Orbax and TensorStore report damage with many types.
            logger.warning("%s is damaged, so training goes back to before it.", path)
            continue
        placed = [
            jax.device_put(new, old.sharding) if isinstance(old, jax.Array) else new
            for new, old in zip(loaded, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, placed)
    return like
