"""Times one tool in a process of its own: extractors.py TOOL MODEL TEXTS.json OUT.npz

Each returns every block's output at each text's last token, as [text, block, width].
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

BATCH = 32


def padded(tokenizer, texts):
    tokenizer.pad_token = tokenizer.eos_token
    started = [tokenizer.bos_token + text for text in texts]
    return tokenizer(started, add_special_tokens=False, padding=True, padding_side="right", return_tensors="pt")


def last(layers, mask):
    ends = mask.shape[1] - 1 - mask.flip(1).long().argmax(1)
    return torch.stack([layer[torch.arange(len(mask)), ends] for layer in layers], dim=1)


def probeworks(name, tokenizer, depth):
    import probeworks

    model = probeworks.load_model(name)
    return lambda texts: probeworks.extract(model, texts, layers=range(1, depth + 1))


def transformer_lens(name, tokenizer, depth):
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(name, device="cpu", dtype=torch.float32)
    wanted = [f"blocks.{layer}.hook_out" for layer in range(depth)]

    def extract(texts):
        batch = padded(tokenizer, texts)
        _, cache = model.run_with_cache(batch.input_ids, attention_mask=batch.attention_mask, names_filter=wanted)
        return last([cache[hook] for hook in wanted], batch.attention_mask)

    return extract


def nnsight(name, tokenizer, depth):
    import nnsight

    model = nnsight.NNsight(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
    blocks = model.transformer.h if hasattr(model, "transformer") else model.model.layers

    def extract(texts):
        batch = padded(tokenizer, texts)
        with model.trace(**batch) as tracer:
            kept = nnsight.save([block.output for block in blocks])
            tracer.stop()  # before the output head
        return last(kept, batch.attention_mask)

    return extract


def lmprobe(name, tokenizer, depth):
    from lmprobe.extraction import ActivationExtractor

    extractor = ActivationExtractor(name, device="cpu", layers="all", batch_size=BATCH, dtype=torch.float32)

    def extract(texts):
        values, mask = extractor.extract_batch([tokenizer.bos_token + text for text in texts], list(range(depth)))
        return last(values.chunk(depth, dim=-1), mask)

    return extract


def torchlens(name, tokenizer, depth):
    import torchlens

    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, use_cache=False)
    wanted = [f"{'h' if hasattr(model, 'h') else 'layers'}.{layer}" for layer in range(depth)]

    def extract(texts):
        batch = padded(tokenizer, texts)
        found = torchlens.extract_dataset(model, batch.input_ids, wanted, BATCH, progress=False)
        return last(found.values(), batch.attention_mask)

    return extract


PEERS = {tool.__name__: tool for tool in (transformer_lens, nnsight, lmprobe, torchlens)}


@torch.no_grad()
def main(tool, name, texts_path, out):
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(name), {}
    depth = transformers.AutoConfig.from_pretrained(name).num_hidden_layers
    extract = PEERS.get(tool, probeworks)(name, tokenizer, depth)
    extract(["A first call may set things up.", "It is not timed."])
    for case, texts in json.loads(Path(texts_path).read_text()).items():
        for order in ("as given", "sorted") if tool in PEERS else ("as given",):
            started = time.perf_counter()
            indices = np.arange(len(texts))
            if order == "sorted":
                indices = np.argsort([len(ids) for ids in tokenizer(texts).input_ids], kind="stable")
            # Long texts go two at a time, where sorting can help and the logits fit in memory.
            size = len(texts) if tool not in PEERS else 2 if case.startswith("long") else BATCH
            try:
                values = torch.cat(
                    [extract([texts[i] for i in indices[at : at + size]]) for at in range(0, len(texts), size)]
                )
            except Exception as error:
                if tool not in PEERS:
                    raise
                found[f"error/{case}"] = f"{tool}, {order}: {' '.join(repr(error).split())[:300]}"
                continue
            found[f"seconds/{case}/{order}"] = time.perf_counter() - started
            found[f"values/{case}/{order}"] = values.numpy()[np.argsort(indices)]
    np.savez(out, **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
