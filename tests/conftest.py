import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["SCIPY_ARRAY_API"] = "1"  # as in a job

import contextlib

import pytest
import tiny
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.save(tiny.network(), tmp_path_factory.mktemp("models") / "tiny-gpt2")


@pytest.fixture
def study(model_folder):
    """Settings for a study of made-up reviews in the working directory."""
    tiny.reviews().to_csv("reviews.csv", index=False)
    return lambda **changes: tiny.settings(model_folder, **changes)


@pytest.fixture(scope="session")
def whole(model_folder, tmp_path_factory):
    """A finished study with every stage. Tests that change it must copy it first."""
    with contextlib.chdir(tmp_path_factory.mktemp("whole")):
        tiny.reviews().to_csv("reviews.csv", index=False)
        claims = [{"claim": "Recall falls.", "metric": "frozen_recall", "minus": "task", "below": 0}]
        changes = {"forecasts": claims, "arms": {"weight_sweep": [2]}, "report": {"quote_data": True}}
        return tiny.Finished(tiny.settings(model_folder, **changes), report=True)
