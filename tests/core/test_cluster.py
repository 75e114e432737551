import jax
import pytest
from jax._src import clusters

from georeason_jax.core.cluster import join_cluster, own_gpus


def slurm(tasks, node, task, visible="0,1,2,3"):
    return {
        "SLURM_STEP_TASKS_PER_NODE": tasks,
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(task),
        "SLURM_GPUS_ON_NODE": "4",
        "CUDA_VISIBLE_DEVICES": visible,
    }


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (slurm("1(x2)", 1, 0), [0, 1, 2, 3]),
        (slurm("2(x3),1", 2, 1), [2, 3]),
        (slurm("2(x3),1", 3, 0), [0, 1, 2, 3]),
        (slurm("4", 0, 3), [3]),
        (slurm("4", 0, 3, visible="3"), [0]),
        (slurm("1", 0, 0) | {"JAX_LOCAL_DEVICE_IDS": "1,2"}, [1, 2]),
        (slurm("2", 0, 1, visible=""), None),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
    ],
)
def test_a_host_s_gpus_are_shared_among_its_processes(variables, expected):
    assert own_gpus(variables) == expected


@pytest.mark.parametrize(("hosts", "joins"), [(1, 0), (4, 1)])
def test_a_pod_of_tpu_vms_is_joined(monkeypatch, hosts, joins):
    calls = []
    monkeypatch.setattr(clusters.GceTpuCluster, "is_env_present", lambda: True)
    monkeypatch.setattr(clusters.GceTpuCluster, "get_process_count", lambda: hosts)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    join_cluster()
    assert len(calls) == joins
