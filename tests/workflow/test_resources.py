"""What jobs ask of a cluster, and how they share one machine's GPUs."""

import os

from probeworks.workflow import resources
from probeworks.workflow.machine import own_gpu
from probeworks.workflow.resources import requests


def test_requests_follow_the_model_and_grow_on_retry(copied, whole, monkeypatch):
    study, [spec], facts_in = whole.study, whole.study.models, resources.facts_in
    small = requests(study, spec, "arm")
    assert requests(study, spec, "arm", 2) == {"mem_mb": 2 * small["mem_mb"], "runtime": 2 * small["runtime"], "gpu": 0}
    monkeypatch.setattr(resources, "facts_in", lambda path: {**facts_in(path), "bytes": 16 << 30})
    assert requests(study, spec, "arm")["mem_mb"] > 32_000
    assert (requests(study, spec, "arm")["gpu"], requests(study, spec, "probe", runs_model=False)["gpu"]) == (1, 0)


def test_local_jobs_take_a_gpu_each(whole, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with own_gpu(spec := whole.study.models[0]):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        with own_gpu(spec):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"
