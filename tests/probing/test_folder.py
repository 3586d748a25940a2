"""A probe's folder."""

import json
import shutil
from pathlib import Path

import pytest

import probeworks
from probeworks.common.errors import StudyError
from probeworks.common.storage import FORMAT_VERSION


def test_a_probe_that_is_damaged_or_from_a_later_release_is_refused(whole):
    folder = Path(shutil.copytree(whole.root / "probes" / "tiny-gpt2", "probe"))
    weights = (folder / "probe.safetensors").read_bytes()
    (folder / "probe.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    with pytest.raises(StudyError, match="not the file"):
        probeworks.load_probe(folder)
    (folder / "probe.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(StudyError, match="Upgrade"):
        probeworks.load_probe(folder)
