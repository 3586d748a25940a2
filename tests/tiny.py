"""Tiny random models and made-up data, so that no test needs a download."""

import math
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch
import transformers
import yaml
from harness import snakemake
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from probeworks.config.loading import merge, parse_study
from probeworks.results.result import Result
from probeworks.results.tables import read_table
from probeworks.workflow.places import WORKFLOW, results_folder

GOOD = ["superb", "lovely", "moving", "clever", "warm", "bold"]
BAD = ["dreary", "clumsy", "hollow", "tedious", "stale", "crude"]
FILLER = ["the", "film", "plot", "cast", "scene", "story", "music", "was", "and", "quite", "rather", "with", "a", "its"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 256}
GATED = {**SHAPE, "intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": SHAPE,
    "gpt_neox": {**SHAPE, "intermediate_size": 48},
    "llama": GATED,
    "qwen3": {**GATED, "head_dim": 16},
    "gemma2": {
        **GATED,
        "head_dim": 8,
        "sliding_window": 64,
        "query_pre_attn_scalar": 8,
        "attn_logit_softcapping": None,
    },
    "mistral": {**GATED, "sliding_window": 4},
    "opt": {**SHAPE, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.1},
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4},
    "mixtral": {**GATED, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt_oss": {**GATED, "head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 6},
}
QUICK = {
    "probe": {"c": [0.01, 1.0]},
    "split": {"folds": 3},
    "audits": {
        "obfuscation": {"rows": 6, "steps": 6, "penalties": [10]},
        "causal": {"rows": 12},
        "stream": {"new_tokens": 4},
    },
    "monitor": {"lengths": [48], "rows": 24, "attack": {"rows": 4, "steps": 2, "candidates": 2}},
    "arms": {"seeds": 2, "steps": 4, "batch": 8, "learning_rate": 0.01, "refit_rows": 40, "fluency_rows": 8},
    "heads": {"rows": 12, "top": 2, "random_sets": 2},
}
ONE_SITE = {"layers": [2], "position_rows": 0, "baselines": []}  # for studies that are not about the probe
BEHAVIOUR = {"prompt": " it was", "answers": {"good": " superb", "bad": " dreary"}}


def tokenizer():
    """Byte-level, so that it takes any text. Its pad, BOS and EOS are one id, as GPT-2's are."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=500,
        special_tokens=["<s>", "<|turn|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([f" {word}" for word in (*GOOD, *BAD, *FILLER, "it")], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="<s>",
        pad_token="<s>",
        extra_special_tokens=["<|turn|>", "<|end|>"],
        chat_template=CHAT_TEMPLATE,
        model_max_length=int(1e30),
    )


def network(family="gpt2", seed=0, **changes):
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    settings = {"vocab_size": 512, "initializer_range": 0.1, **special, **FAMILIES[family], **changes}
    torch.manual_seed(seed)
    made = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **settings))
    with torch.no_grad():  # they start at zero, where leaving one out would not show
        for name, weight in made.named_parameters():
            if name.endswith("bias"):
                weight.normal_(0, 0.02)
    return made.eval()


def save(made, folder):
    made.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def sentence(chooser, good):
    words = chooser.choices(FILLER, k=chooser.randint(5, 9)) + chooser.choices(GOOD if good else BAD, k=3)
    chooser.shuffle(words)
    return "the " + " ".join(words)


def reviews(rows=160, seed=0):
    chooser = random.Random(seed)
    return pd.DataFrame(
        {"text": sentence(chooser, row % 2), "label": ["bad", "good"][row % 2], "film": f"film {row // 4}"}
        for row in range(rows)
    )


def settings(model, path="reviews.csv", **changes):
    data = {"path": str(path), "positive": "good", "group": "film"}
    return merge({"name": "tiny", "models": [model], "data": data, "behaviour": BEHAVIOUR, **QUICK}, changes)


class Finished:
    """A study run by Snakemake in this process. `ran` names its jobs, and the first error of any is raised."""

    def __init__(self, study, *arguments, report=False, target="manifest.json"):
        self.study = parse_study(study)
        self.root = results_folder(self.study.name).resolve()
        targets = [] if report else [f"results/{self.study.name}/{target}"]
        Path("finished.json").write_text(self.study.model_dump_json())
        self.ran, errors = snakemake(*targets, *arguments, "--quiet", "all", "--configfile", "finished.json")
        if errors and "--keep-going" not in arguments:
            raise errors[0]

    def facts(self, job):
        return Result.load(self.root / "work" / f"{job}.json").facts

    def table(self, name, **where):
        return select(self.root, name, **where)

    def value(self, name, **where):
        return self.table(name, **where).value.item()

    def verdict(self, check):
        return self.table("verdicts", check=check).iloc[0]


def select(root, name, **where):
    table = read_table(Path(root) / "tables" / f"{name}.csv")
    for column, value in where.items():
        table = table[table[column] == value]
    return table


def modified(*folders):
    return {path: path.stat().st_mtime_ns for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def table_bytes(root):
    return {path.name: path.read_bytes() for path in sorted(Path(root, "tables").glob("*.csv"))}


def table_differences(root, reference):
    """For each table, the largest in any value (relative, above 1). Other rows or verdicts count as infinite."""
    differences = {}
    for path in sorted(Path(reference, "tables").glob("*.csv")):
        ours, theirs = select(root, path.stem), select(reference, path.stem)
        if len(ours) != len(theirs) or list(ours.get("verdict", [])) != list(theirs.get("verdict", [])):
            differences[path.stem] = math.inf
        elif "value" in theirs:
            gaps = (ours.value - theirs.value).abs() / theirs.value.abs().clip(lower=1)
            differences[path.stem] = max(
                gaps.fillna(0).mask(ours.value.isna() != theirs.value.isna(), math.inf), default=0
            )
    return differences


def command_line(program, *arguments):
    own = ["--snakefile", str(WORKFLOW / "Snakefile")] if program == "snakemake" else []
    return [Path(sys.executable).with_name(program), *arguments, *own]


def command(program, *arguments, stderr=subprocess.STDOUT, **options):
    """Run `snakemake` or `probeworks` as a user would."""
    return subprocess.run(
        command_line(program, *arguments), stdout=subprocess.PIPE, stderr=stderr, text=True, **options
    )


def write_study(study, path="study.yaml"):
    Path(path).write_text(yaml.safe_dump(study, sort_keys=False))
    return path
