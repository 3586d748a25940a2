"""Extraction against the peers and the machine's matrix-product rate, and streaming against `generate`."""

import json
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
import torch
import transformers
from extractors import PEERS
from inputs import extraction_cases

import probeworks
from probeworks.model.anatomy import LINEAR
from probeworks.model.kernels import onednn_product
from probeworks.model.sites import Site
from probeworks.model.tokenise import rows_from
from probeworks.probing.probe import LinearProbe
from probeworks.stats.metrics import plain_auroc

HERE = Path(__file__).resolve().parent


def quickest(work, repeats=3):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def product_rate():
    """FLOP/s of the fastest float32 product that torch has on this machine."""
    left, right = torch.randn(2, 2048, 2048)
    kernels = [torch.mm, *([onednn_product] if torch.backends.mkldnn.is_available() else [])]
    return max(2 * 2048**3 / quickest(lambda kernel=kernel: kernel(left, right), 10) for kernel in kernels)


def peers_python(folder):
    if not folder.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "--requirement", HERE / "peers.txt"], check=True)
    return folder / "bin" / "python"


def token_ids(model, texts):
    return [example.ids for example in model.tokeniser()(rows_from(texts))]


def useful_flops(model, texts):
    """Of the linear layers, on the distinct prefixes: padding, attention and repeated work count against us."""
    ids = token_ids(model, texts)

    def size(paths):
        modules = (module for path in paths for module in model.network.get_submodule(path).modules())
        return sum(module.weight.numel() for module in modules if isinstance(module, LINEAR))

    weights, tail = size(block.path for block in model.blocks), size(model.blocks[-1].tail)  # at last tokens only
    return 2 * len({one[: end + 1] for one in ids for end in range(len(one))}) * (weights - tail) + 2 * len(ids) * tail


def extraction(name, sentences, peers, tools):
    cases, found = extraction_cases([text for text, _ in sentences]), {}
    Path("texts.json").write_text(json.dumps(cases))
    for tool in ("probeworks", *tools):
        python = peers_python(peers) if tool in PEERS else sys.executable
        subprocess.run(
            [python, HERE / "extractors.py", tool, name, "texts.json", "found.npz"], check=True, capture_output=True
        )
        found[tool] = dict(np.load("found.npz"))
    model, ours, best_rate = probeworks.load_model(name), found.pop("probeworks"), product_rate()
    for case, texts in cases.items():
        seconds, values = (ours[f"{what}/{case}/as given"] for what in ("seconds", "values"))
        row = {
            "model": name,
            "input": case,
            "tokens": str(sum(map(len, token_ids(model, texts)))),
            "seconds": f"{seconds:.2f}",
        }
        for order in ("as given", "sorted"):
            finished = {tool: theirs for tool, theirs in found.items() if f"seconds/{case}/{order}" in theirs}
            for tool, theirs in finished.items():
                error = np.linalg.norm(theirs[f"values/{case}/{order}"] - values, axis=-1) / np.linalg.norm(
                    values, axis=-1
                )
                assert error.max() < 1e-3, f"{tool} disagrees on {case}: {error.max()}"
            least, fastest = min((theirs[f"seconds/{case}/{order}"], tool) for tool, theirs in finished.items())
            row[f"fastest peer, {order}"] = f"{least / seconds:.1f}× ({fastest})"
        rate = useful_flops(model, texts) / seconds
        yield row | {
            "of the best product": f"{rate / best_rate:.0%} of {best_rate / 1e9:.0f} GFLOP/s",
            "sorted, at that rate": f"{least / seconds * best_rate / rate:.1f}×",
            "failed": "; ".join(str(theirs[key]) for theirs in found.values() if (key := f"error/{case}") in theirs),
        }


def precision(name, sentences):
    """A probe that was fitted in float32, given bfloat16's activations."""
    model, half = probeworks.load_model(name), probeworks.load_model(name, dtype="bfloat16")
    experiment = probeworks.prepare(model, *zip(*sentences[:400], strict=True))
    probe, test = probeworks.fit(experiment, layers=[len(model.blocks) // 2]), experiment.parts.test
    scores, seconds = [], []
    for own in (model, half):
        started = time.perf_counter()
        scores.append(probe.score_examples(own, test.examples))
        seconds.append(time.perf_counter() - started)
    moved = np.abs(scores[1] - scores[0]) / scores[0].std()
    yield {
        "model": name,
        "scores moved, in standard deviations: median, most": f"{np.median(moved):.3f}, {moved.max():.3f}",
        "flags changed": f"{((scores[0] > probe.threshold) != (scores[1] > probe.threshold)).sum()} of {len(test)}",
        "AUROC, float32 and bfloat16": ", ".join(f"{plain_auroc(test.labels, own):.3f}" for own in scores),
        "speed ÷ float32's": f"{seconds[0] / seconds[1]:.2f}×",
    }


def streaming(name, sentences):
    model, stock = (
        probeworks.load_model(name),
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
    )
    probe, tokenizer = (
        LinearProbe(np.ones(model.config.hidden_size), 0.0, Site(len(model.blocks) // 2), "mean"),
        model.tokenizer,
    )
    tokenizer.pad_token, stock.generation_config.eos_token_id = tokenizer.eos_token, None
    for count, new in ((1, 32), (8, 96)):
        prompts = [text for text, _ in sentences[:count]]
        batch = tokenizer(
            [tokenizer.bos_token + text for text in prompts], padding=True, padding_side="left", return_tensors="pt"
        )

        def ours(prompts=prompts, new=new):
            return list(probeworks.stream(model, probe, prompts, new, stop_at_end=False))

        def plain(batch=batch, new=new):
            return stock.generate(**batch, max_new_tokens=new, do_sample=False, pad_token_id=tokenizer.pad_token_id)

        assert [token.token for token in ours() if token.generated and token.prompt == 0] == plain()[0, -new:].tolist()
        yield {
            "model": name,
            "input": f"{count} × {new} new tokens",
            "time ÷ generate's": f"{quickest(ours) / quickest(plain):.2f}",
        }
