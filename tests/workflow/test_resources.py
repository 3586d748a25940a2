"""What jobs ask of a cluster, and how they share one machine's GPUs."""

import os
import shutil
from pathlib import Path

import pytest
import tiny

from probeworks.workflow import resources
from probeworks.workflow.machine import gpu_locks, gpu_shares, own_gpu
from probeworks.workflow.resources import requests


def test_requests_follow_the_model_and_grow_on_retry(copied, whole, monkeypatch):
    study, [spec], facts_in = whole.study, whole.study.models, resources.facts_in
    small = requests(study, spec, "arm")
    assert requests(study, spec, "arm", 2) == {
        "mem_mb": 2 * small["mem_mb"],
        "runtime": 2 * small["runtime"],
        "gpu": 0,
        "nodes": 1,
    }
    monkeypatch.setattr(resources, "facts_in", lambda path: {**facts_in(path), "bytes": 16 << 30})
    assert requests(study, spec, "arm")["mem_mb"] > 32_000
    assert (requests(study, spec, "arm")["gpu"], requests(study, spec, "probe", runs_model=False)["gpu"]) == (1, 0)


def test_a_70b_model_gets_one_node_with_room_for_it_and_time_to_read_it(copied, whole, monkeypatch):
    facts_in, spec = resources.facts_in, whole.study.models[0].model_copy(update={"device_map": "auto"})
    monkeypatch.setattr(resources, "facts_in", lambda path: {**facts_in(path), "bytes": 141e9})
    asked = requests(whole.study, spec, "tokenise")
    assert asked["nodes"] == 1
    assert asked["gpu"] * 40e9 > 1.2 * 141e9
    assert asked["runtime"] > 141e9 / 100e6 / 60


def test_local_jobs_take_a_gpu_each(whole, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with own_gpu(spec := whole.study.models[0]):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        with own_gpu(spec):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"


@pytest.mark.parametrize("gpus", ["98,99", ""], ids=["a process for each GPU", "forked"])
def test_a_study_keeps_its_model_loaded_and_gives_the_same_tables(study, gpus):
    """torch finds no such GPUs and uses the CPU, but the jobs go to a process for each."""
    probe = {**tiny.ONE_SITE, "baselines": ["random_weights"]}
    settings = study(stages=["audits", "arms"], arms={"seeds": 3 if gpus else 1}, probe=probe)
    plain = tiny.table_bytes(tiny.Finished(settings).root)
    shutil.rmtree("results")
    line = ["results/tiny/manifest.json", "--cores", "2", "--configfile", tiny.write_study(settings)]
    done = tiny.command("snakemake", *line, env=os.environ | {"CUDA_VISIBLE_DEVICES": gpus})
    assert done.returncode == 0, done.stdout
    loads = sum(path.read_text().count("Loading the weights") for path in Path("results").rglob("*.log"))
    assert 1 <= loads <= 3  # once on each GPU, and again after the baseline has taken its room
    assert tiny.table_bytes("results/tiny") == plain


def test_gpus_are_shared_out_inside_a_slurm_allocation_too(whole, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    [spec] = whole.study.models
    shares = [gpu_shares([spec.model_copy(update=own)]) for own in ({}, {"device_map": "auto"}, {"device": "cpu"})]
    assert shares == [["0", "1"], ["0,1"], []]
    files = set()
    for allocation in "77", "77", "78":
        monkeypatch.setenv("SLURM_JOB_ID", allocation)
        files.add(gpu_locks()["0"].lock_file)
    assert len(files) == 2
