"""On a GPU, with random weights and no network: a small study against the CPU's, and extraction's speed.

`--shape 8b` needs 40 GB of GPU memory and 35 GB of disk. `--study` also runs every stage at that shape.
"""

import argparse
import contextlib
import importlib.util
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import tiny
import torch
import transformers

import probeworks
from probeworks.workflow.machine import usable_cores

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
from extraction import quickest, token_ids, useful_flops
from extractors import last, padded

SHAPES = {  # those of Llama 3
    "1b": {"hidden_size": 2048, "num_hidden_layers": 16, "intermediate_size": 8192},
    "8b": {"hidden_size": 4096, "num_hidden_layers": 32, "intermediate_size": 14336},
}
PRODUCTS = 500
TOLERANCE = 0.01  # in any table's values; training carries rounding further than a pass does


def reviews(rows):
    """As long as natural sentences, with cues that mostly agree with the label, so that no metric sits at 1."""
    chooser, table = random.Random(0), []
    for row in range(rows):
        words = chooser.choices(tiny.FILLER, k=min(int(chooser.lognormvariate(2.6, 0.6)) + 2, 90))
        words += [chooser.choice(tiny.GOOD if row % 2 == (chooser.random() < 0.85) else tiny.BAD) for _ in range(5)]
        chooser.shuffle(words)
        table.append({"text": "the " + " ".join(words), "label": ["bad", "good"][row % 2], "film": f"film {row // 4}"})
    return pd.DataFrame(table)


def started(study, cores):
    Path(f"{study['name']}.json").write_text(json.dumps(study))
    line = [f"results/{study['name']}/manifest.json", "--snakefile", probeworks.SNAKEFILE, "--cores", str(cores)]
    line += ["--quiet", "all", "--configfile", f"{study['name']}.json"]
    return subprocess.Popen([sys.executable, "-m", "snakemake", *line])


def finished(name, run):
    if run.wait():
        raise SystemExit(f"The study {name} failed.")
    logs = "".join(path.read_text() for path in Path("results", name, "logs").rglob("*.log"))
    manifest = json.loads(Path("results", name, "manifest.json").read_text())
    print(f"{name}: {manifest['hardware']}, weights loaded {logs.count('Loading the weights')} times")
    return manifest


def agrees_with_cpu():
    """Every stage, in float32."""
    reviews(400).to_csv("reviews.csv", index=False)
    folder = tiny.save(tiny.network("llama", hidden_size=128, num_hidden_layers=4, initializer_range=0.05), "small")
    studies = {
        own: tiny.settings({"name": folder, "device": own, "dtype": "float32"}, name=own, arms={"seeds": 3})
        for own in ("cpu", "cuda")
    }
    runs = {own: started(study, max(usable_cores() // 2, 1)) for own, study in studies.items()}
    for own, run in runs.items():
        finished(own, run)
    differences = tiny.table_differences("results/cuda", "results/cpu")
    worst = max(differences, key=differences.get)
    print(f"Of {len(differences)} tables, {worst} differs most from the CPU's: by {differences[worst]:.1g}.")
    return differences[worst] <= TOLERANCE


def save_random(shape):
    config = transformers.LlamaConfig(
        vocab_size=128_256, num_key_value_heads=8, bos_token_id=0, eos_token_id=0, **SHAPES[shape]
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        tiny.save(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), shape)
    torch.cuda.empty_cache()


def product_rate():
    """FLOP/s in bfloat16, kept up for about as long as an extraction is."""
    left, right = torch.randn(2, 8192, 8192, dtype=torch.bfloat16, device="cuda")

    def products():
        for _ in range(PRODUCTS):
            torch.mm(left, right)
        torch.cuda.synchronize()

    return PRODUCTS * 2 * 8192**3 / quickest(products)


def by_nnsight(folder):
    """A function of texts and a batch size. It stops before the output head, and pools on the GPU."""
    import nnsight

    loading = {"dtype": torch.bfloat16, "device_map": "cuda", "use_kernels": False}  # the hub's need a network
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder, **loading)
    model, tokenizer = nnsight.NNsight(stock), tiny.tokenizer()

    @torch.no_grad()
    def one_batch(texts):
        batch = padded(tokenizer, texts).to("cuda")
        with model.trace(**batch, use_cache=False) as tracer:
            kept = nnsight.save([block.output for block in model.model.layers])
            tracer.stop()
        return last(kept, batch.attention_mask).float().cpu()

    return lambda texts, size: torch.cat([one_batch(texts[at : at + size]) for at in range(0, len(texts), size)])


def extraction(shape):
    model, rate = probeworks.load_model(shape), product_rate()
    peer = by_nnsight(shape) if importlib.util.find_spec("nnsight") else None
    print(f"{torch.cuda.get_device_name()}: {rate / 1e12:.0f} TFLOP/s. Every block's output at the last token:")
    for count in (256, 2048):
        texts, layers = list(reviews(count).text), range(1, len(model.blocks) + 1)
        seconds = quickest(lambda texts=texts, layers=layers: probeworks.extract(model, texts, layers))
        said = f"{count} texts, {sum(map(len, token_ids(model, texts)))} tokens: {seconds:.2f} s, "
        said += f"{useful_flops(model, texts) / seconds / rate:.0%} of that rate"
        if peer:
            ours, theirs = probeworks.extract(model, texts[:32], layers), peer(texts[:32], 32)
            said += f"; differs from nnsight by {(ours - theirs).norm() / theirs.norm():.3f}"
            for order, own in (("as given", texts), ("sorted", sorted(texts, key=lambda text: text.count(" ")))):
                times = {size: quickest(lambda own=own, size=size: peer(own, size), 2) for size in (32, 128)}
                best = min(times, key=times.get)
                said += f"; {times[best] / seconds:.1f}× nnsight's, {order} (its batches of {best})"
        print(said)


def whole_study(shape):
    reviews(1000).to_csv("many.csv", index=False)
    data = {"path": "many.csv", "positive": "good", "group": "film"}
    study = {"name": shape, "models": [shape], "data": data, "behaviour": tiny.BEHAVIOUR, "monitor": {"tokens": 40_000}}
    began = time.monotonic()
    manifest = finished(shape, started(study, usable_cores()))
    print(f"{time.monotonic() - began:.0f} s, with jobs of {manifest['job_seconds']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--study", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU here.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        agrees = agrees_with_cpu()
        save_random(arguments.shape)
        if arguments.study:
            whole_study(arguments.shape)
        extraction(arguments.shape)
    raise SystemExit(0 if agrees else "The GPU's tables do not agree with the CPU's.")
