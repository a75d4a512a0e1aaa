import pytest

from wsi_engine.engine import allowance


@pytest.mark.parametrize(
    ("job", "workers"),
    [
        ({}, 64),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 0}, 8),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 8000}, 4),
        ({"CPUS_ON_NODE": 8, "MEM_PER_CPU": 1000}, 4),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 1000}, 1),
    ],
)
def test_a_slurm_job_on_a_large_node_gets_the_workers_that_it_can_hold(monkeypatch, job, workers):
    monkeypatch.setattr(allowance, "CPU_COUNT", 64)
    monkeypatch.setattr(allowance, "MEMORY_LIMIT", 256 * 2**30)
    for name in ("CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU"):
        monkeypatch.setenv(f"SLURM_{name}", str(job.get(name, "")))
    assert allowance.default_workers(1536) == workers
