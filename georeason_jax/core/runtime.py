"""Where programs run: devices, threads and the compile cache."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from georeason_jax.core.errors import InputError

T = TypeVar("T")
_THREADS = 6
# For the detectors' small programs, which then compile in two thirds of the time and run as fast.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})
_users: set[int] = set()  # The processes that have started JAX here: this one, or its parent.
# Called in the scoring thread between the model's blocks. It may score other records meanwhile,
# or raise to abandon the pass.
between_blocks: ContextVar[Callable[[], None] | None] = ContextVar("between_blocks", default=None)
# Called with the tokens done, in fractions, and the total of the current `score_each` call.
on_tokens: ContextVar[Callable[[float, float], None] | None] = ContextVar("on_tokens", default=None)


def refuse_forked() -> None:
    """JAX's threads do not survive a fork, so a child that used them would wait forever."""
    if _users - {os.getpid()}:
        raise InputError(
            "this process was forked after JAX had started, and would hang. Leave out num_proc, "
            "since one process already uses every core, or start workers with `spawn`."
        )
    _users.add(os.getpid())


def cache_home() -> Path:
    """The folder of the default state store and of compiled programs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "georeason"


def use_compile_cache() -> None:
    """Turns on JAX's persistent compile cache, unless the user has placed one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "compiled"))
        # Most programs here compile in under the default second, and there are many.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def placed(tree: T, split: bool = False) -> T:
    """On each of this process's devices, or with its first axis split over them."""
    if jax.local_device_count() == 1:  # A jitted call copies host arrays faster than this would.
        return tree if split else jax.device_put(tree)
    mesh = Mesh(np.array(jax.local_devices()), ("data",))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(*["data"] * split)))


def one_behind(results: Iterable[T]) -> Iterator[T]:
    """Copies each result to the host only once the next has been asked of the device."""
    waiting: deque[T] = deque()
    for result in results:
        waiting.append(result)
        if len(waiting) > 1:
            yield jax.device_get(waiting.popleft())
    yield from jax.device_get(list(waiting))


def side_by_side(function: Callable[[Any], T], jobs: Iterable[Any], small: bool = True) -> list[T]:
    """Runs small jobs in threads, so that one compiles or computes while another prepares.

    Large jobs need the memory, and programs that span devices must start in one order.
    """
    if not small or jax.local_device_count() > 1:
        return list(map(function, jobs))
    with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, jobs))
