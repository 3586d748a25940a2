"""Every stage on accelerators that are simulated, so that a fault of devices shows with no GPU at hand."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

SCRIPT = Path(tiny.__file__).with_name("simulated.py")
SMALL = {
    "probe": {"layers": [2], "position_rows": 8},
    "audits": {"obfuscation": {"steps": 2}},
    "monitor": {"families": ["attention"], "tokens": 1000, "attack": {"steps": 1}},
    "arms": {"seeds": 1, "steps": 2},
}


@pytest.fixture(scope="session")
def on_cpu(once):
    def llama_on_cpu():
        tiny.reviews(80).to_csv("reviews.csv", index=False)
        folder = tiny.save(tiny.network("llama"), Path("llama").resolve())
        return tiny.Finished(tiny.settings(folder, Path("reviews.csv").resolve(), **SMALL))

    return once(llama_on_cpu)


@pytest.mark.parametrize("place", [{"device": "sim"}, {"device_map": "auto"}], ids=["one", "spread over two"])
def test_every_stage_runs_on_devices_and_gives_the_cpus_tables(on_cpu, place):
    study = on_cpu.study.model_dump(mode="json")
    study["models"][0] |= place
    Path("study.json").write_text(json.dumps(study))
    done = subprocess.run([sys.executable, SCRIPT, "study.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert f"Devices used: {1 + ('device_map' in place)}" in done.stdout
    assert max(tiny.table_differences("results/tiny", on_cpu.root).values()) < 1e-3


def test_the_simulated_devices_refuse_what_real_ones_do():
    faults = ["x + torch.ones(2)", "x * x.to('sim:1')", "torch.cat([x, x.cpu()])", "x.double()", "x.numpy()"]
    lines = [
        "import pytest, simulated, torch",
        "x = torch.ones(2, device='sim')",
        "(x + torch.tensor(1)).cpu().numpy()",
    ]
    lines += [f"with pytest.raises((RuntimeError, TypeError), match='device|numpy'): {own}" for own in faults]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], cwd=SCRIPT.parent, check=True)
