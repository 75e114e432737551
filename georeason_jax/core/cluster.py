"""A job of several processes: joining it, sharing its work, and waiting for each other."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

import jax
import numpy as np
from jax._src import clusters, distributed
from jax.experimental import multihost_utils

T = TypeVar("T")
# One host may extract or evaluate for hours after the others. A dead one is noticed by heartbeat.
_PATIENCE_SECONDS = 14 * 24 * 3600
_barriers = count()


def join_cluster() -> None:
    """Joins the other processes of a Slurm step or a TPU pod, or those named by the environment."""
    variables = os.environ
    named = "JAX_NUM_PROCESSES" in variables
    on_pod = "," in variables.get("TPU_WORKER_HOSTNAMES", "")
    if named or on_pod or int(variables.get("SLURM_STEP_NUM_TASKS", 1)) > 1 or _on_tpu_vm_pod():
        jax.distributed.initialize(
            num_processes=int(variables["JAX_NUM_PROCESSES"]) if named else None,
            process_id=int(variables["JAX_PROCESS_ID"]) if named else None,
            local_device_ids=own_gpus(variables),
            shutdown_timeout_seconds=_PATIENCE_SECONDS,
        )


def _on_tpu_vm_pod() -> bool:
    """Outside GKE no variable tells. Without TPU chips, JAX answers at once and asks nobody."""
    cluster = clusters.GceTpuCluster
    return cluster.is_env_present() and cluster.get_process_count() > 1


def own_gpus(variables: Mapping[str, str]) -> list[int] | None:
    """This process's share of its host's GPUs. Under Slurm, JAX alone would take just one."""
    if given := variables.get("JAX_LOCAL_DEVICE_IDS"):
        return [int(each) for each in given.split(",")]
    visible = variables.get("CUDA_VISIBLE_DEVICES") or variables.get("ROCR_VISIBLE_DEVICES")
    if not (visible and "SLURM_LOCALID" in variables):
        return None
    gpus = visible.count(",") + 1
    if gpus < int(variables.get("SLURM_GPUS_ON_NODE", gpus)):  # Slurm has shared them out.
        return list(range(gpus))
    # Such as "2(x3),1": two tasks on each of three hosts, and one on the next.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])
    tasks = [int(n) for n, hosts in runs for _ in range(int(hosts or 1))]
    task, here = int(variables["SLURM_LOCALID"]), tasks[int(variables["SLURM_NODEID"])]
    return np.array_split(np.arange(gpus), here)[task].tolist() or [task % gpus]


def my_share(jobs: Sequence[T]) -> Sequence[T]:
    """The jobs that fall to this process."""
    return jobs[jax.process_index() :: jax.process_count()]


def wait_for_all(name: str) -> None:
    """Returns once every process of the job has called it.

    It goes through the coordinator, since a collective on CPUs gives up after 30 seconds.
    """
    if (client := distributed.global_state.client) is not None:
        client.wait_at_barrier(f"georeason-{next(_barriers)}-{name}", 1000 * _PATIENCE_SECONDS)


@dataclass(frozen=True)
class ProcessGroup:
    """This process and its neighbours, `size` in all, which do their work as one."""

    size: int = 1

    @property
    def members(self) -> range:
        """Their process indices."""
        first = jax.process_index() // self.size * self.size
        return range(first, first + self.size)

    @property
    def leads(self) -> bool:
        """Whether this process writes the group's results."""
        return jax.process_index() == self.members[0]

    def takes(self, job: int) -> bool:
        """Whether the job with this number falls to this group."""
        return job % (jax.process_count() // self.size) == jax.process_index() // self.size

    def agreed(self, value: np.ndarray) -> np.ndarray:
        """One value for the whole group, where each process may have seen other files.

        Every process of the job must call this.
        """
        if self.size == 1:
            return value
        wait_for_all("agreeing")
        return np.asarray(multihost_utils.broadcast_one_to_all(value))
