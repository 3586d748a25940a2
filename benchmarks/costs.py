"""On paper: what `check` would estimate for large models and data, with every default."""

import torch
import transformers

from probeworks.config.loading import parse_study
from probeworks.data.size import Size
from probeworks.frontend.estimate import Estimate, Machine
from probeworks.model.core import Model

SHAPES = {"1B": (2048, 16, 8192), "8B": (4096, 32, 14336), "70B": (8192, 80, 28672)}  # of Llama 3
TOKENS = 200
GPU = Machine("cuda", torch.bfloat16, rate=600e12, cores=16)


def costs():
    study = parse_study({"name": "paper", "models": ["model"], "data": {"path": "rows.csv"}})
    for name, (width, blocks, inner) in SHAPES.items():
        shape = {"hidden_size": width, "num_hidden_layers": blocks, "intermediate_size": inner}
        config = transformers.LlamaConfig(
            vocab_size=128_256, num_key_value_heads=8, tie_word_embeddings=name == "1B", **shape
        )
        config.update({"num_attention_heads": 64, "head_dim": 128} if name == "70B" else {})
        with torch.device("meta"):
            model = Model(transformers.LlamaForCausalLM(config), None, [])
        for rows in (10_000, 1_000_000):
            tokens = rows * TOKENS
            cost = Estimate(model, study, Size(rows, tokens, tokens, 5 * TOKENS, tokens, train=0.6), GPU)
            sizes = {"GPU memory": cost.device_memory, "host memory": cost.memory, "disk": cost.disk}
            gigabytes = {what: f"{size / 1e9:,.0f} GB" for what, size in sizes.items()}
            yield {"model": name, "rows": f"{rows:,}", "hours": f"{cost.minutes / 60:.1f}", **gigabytes}
