"""Where programs run: devices, processes and the compile cache."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")


def cache_home() -> Path:
    """The folder of the default state store and of compiled programs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "georeason"


def use_compile_cache() -> None:
    """Turns on JAX's persistent compile cache, unless the user has placed one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "compiled"))
        # Most programs here compile in under the default second, and there are many.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def join_cluster() -> None:
    """Joins the other processes of a Slurm step or a TPU pod, or those named by the environment."""
    variables = os.environ
    if "JAX_NUM_PROCESSES" in variables:
        jax.distributed.initialize(
            variables.get("JAX_COORDINATOR_ADDRESS"),
            int(variables["JAX_NUM_PROCESSES"]),
            int(variables["JAX_PROCESS_ID"]),
        )
    elif int(variables.get("SLURM_STEP_NUM_TASKS", 1)) > 1 or "," in variables.get(
        "TPU_WORKER_HOSTNAMES", ""
    ):
        jax.distributed.initialize()


def my_share(jobs: Sequence[T]) -> Sequence[T]:
    """The jobs that fall to this process."""
    return jobs[jax.process_index() :: jax.process_count()]


def data_sharding() -> NamedSharding:
    """Splits an array's first axis over this process's devices."""
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("data",)), PartitionSpec("data"))


def replicated() -> NamedSharding:
    """Copies an array to each of this process's devices."""
    return NamedSharding(data_sharding().mesh, PartitionSpec())


def wait_for_all(name: str) -> None:
    """Returns once every process of the job has called it."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)
