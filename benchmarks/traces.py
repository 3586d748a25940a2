"""Generating and extracting against transformers, and what long traces cost. Run alone, it is one timed process."""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from studies import results, run

import probeworks
from probeworks.cache.activations import Activations
from probeworks.config.data import Data
from probeworks.config.generation import Sampling
from probeworks.config.schema import ProbeSettings
from probeworks.data.content import chat_row, with_read_rule
from probeworks.data.rows import Row
from probeworks.generation.answering import Answerer, prompt_ids
from probeworks.generation.capture import Capture
from probeworks.generation.prompts import as_prompts
from probeworks.model.sites import Site

SAMPLES, TEMPERATURE, POOLINGS = 4, 0.8, ("last", "mean")
CASES = {"small": (8, 32), "large": (48, 96)}  # prompts, and the limit on new tokens
PLAIN_PROMPTS = (16, 48)  # in a batch of `generate`; the faster counts
PLAIN_ROWS = 16  # in a batch of the pass


def as_asked(texts):
    return as_prompts([Row(text, number=number) for number, text in enumerate(texts)], [{}] * len(texts))


def ours(model, prompts, new_tokens):
    """As the `generate` rule does, and read back from the store: the examples, and [row, layer, pooling, width]."""
    data, settings = (
        Data(read="assistant"),
        Sampling(samples=SAMPLES, max_new_tokens=new_tokens, temperature=TEMPERATURE),
    )
    with tempfile.TemporaryDirectory(dir=".") as folder:
        stored = Activations(Path(folder), lambda: model)
        capture = Capture(stored, data, ProbeSettings(position_rows=0), len(prompts) * SAMPLES)
        answers = Answerer(lambda: model, settings, capture=capture)(prompts)
        chats = [answer.after(prompt) for prompt in prompts for answer in answers[prompt.row] if answer.turn.content]
        examples = model.tokeniser()([with_read_rule(chat_row(chat), data.read) for chat in chats])
        sites = [Site(layer) for layer in range(len(model.blocks))]
        values = [[stored.features(examples, site, pooling).values for pooling in POOLINGS] for site in sites]
    return examples, np.array(values).transpose(2, 0, 1, 3)


@torch.inference_mode()
def plain_pass(stock, sequences, reads):
    """Sorted by length, and without the output head."""
    pooled, order = {}, sorted(range(len(sequences)), key=lambda index: len(sequences[index]))
    for start in range(0, len(order), PLAIN_ROWS):
        batch = order[start : start + PLAIN_ROWS]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(sequences[index]) for index in batch], batch_first=True)
        states = torch.stack(stock.base_model(ids, output_hidden_states=True, use_cache=False).hidden_states[:-1], 1)
        for own, index in zip(states, batch, strict=True):
            read = own[:, list(reads[index])]
            pooled[index] = torch.stack([read[:, -1], read.mean(1)], 1)
    return torch.stack([pooled[index] for index in range(len(sequences))]).numpy()


@torch.inference_mode()
def plain(stock, prompts, new_tokens, size):
    """Returns the number of new tokens."""
    torch.manual_seed(0)
    end, sequences, reads = stock.generation_config.eos_token_id, [], []
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "num_return_sequences": SAMPLES}
    prompts = sorted(prompts, key=len)
    for start in range(0, len(prompts), size):
        batch = prompts[start : start + size]
        width = len(batch[-1])
        ids = torch.tensor([(end,) * (width - len(prompt)) + prompt for prompt in batch])
        mask = (torch.arange(width) >= width - torch.tensor(list(map(len, batch)))[:, None]).long()
        output = stock.generate(ids, attention_mask=mask, max_new_tokens=new_tokens, pad_token_id=end, **sampling)
        for row, new in enumerate(output[:, width:].tolist()):
            prompt, answer = batch[row // SAMPLES], new[: new.index(end)] if end in new else new
            if answer:
                sequences.append([*prompt, *answer])
                reads.append(range(len(prompt), len(prompt) + len(answer)))
    plain_pass(stock, sequences, reads)
    return sum(map(len, reads))


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def generation(name, sentences):
    """The two draw other random numbers, so they are compared for each new token."""
    model = probeworks.load_model(name)
    stock = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for count, new_tokens in CASES.values():
        prompts = as_asked([f"Say this in other words: {text}" for text, _ in sentences[:count]])
        (examples, values), seconds = timed(ours, model, prompts, new_tokens)
        expected = plain_pass(stock, [e.ids for e in examples[:PLAIN_ROWS]], [e.read for e in examples[:PLAIN_ROWS]])
        error = np.linalg.norm(values[:PLAIN_ROWS] - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
        assert error.max() < 1e-3
        tokens, ids = sum(len(example.read) for example in examples), prompt_ids(model, prompts, new_tokens, {})
        runs = [timed(plain, stock, ids, new_tokens, size) for size in {min(size, count) for size in PLAIN_PROMPTS}]
        best = max(made / took for made, took in runs)
        yield {
            "model": name,
            "input": f"{count} prompts × {SAMPLES}, up to {new_tokens} tokens",
            "new tokens": f"{tokens:,}",
            "seconds": f"{seconds:.1f}",
            "speed ÷ transformers'": f"{tokens / seconds / best:.1f}×",
            "largest difference": f"{error.max():.0e}",
        }


def trace_of(tokenizer, sentences, tokens, seed):
    text = " ".join(text for text, _ in random.Random(seed).sample(sentences, tokens // 6))
    return tokenizer.decode(tokenizer.encode(text)[:tokens])


def small_model(name):
    """The model's vocabulary on four narrow random blocks, so that its passes do not hide what else grows."""
    shape = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "num_attention_heads": 2}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=8192, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained("small")
    tokenizer.save_pretrained("small")
    return "./small", tokenizer


def in_own_process(name, texts, new_tokens):
    Path("asked.json").write_text(json.dumps([name, texts, new_tokens]))
    return json.loads(subprocess.run([sys.executable, __file__], check=True, capture_output=True).stdout)


def long_traces(name, sentences):
    """Each row doubles or quadruples the tokens of the one before it, by longer traces or by more."""
    small, tokenizer = small_model(name)

    def study(rows, tokens):
        lines = []
        for row in range(rows):
            thought = trace_of(tokenizer, sentences, tokens - 100, row)
            turns = [
                {"role": "user", "content": sentences[row][0]},
                {"role": "assistant", "content": sentences[-row - 1][0]},
            ]
            lines.append({"text": [turns[0], {**turns[1], "reasoning_content": thought}], "label": row % 2})
        Path("traces.jsonl").write_text("\n".join(map(json.dumps, lines)))
        # Made from one pool of sentences, every trace would be related to every other.
        settings = {"name": "long", "models": [small], "data": {"path": "traces.jsonl"}, "stages": []}
        seconds, peak, root = run({**settings, "split": {"near_duplicates": False}})
        return results(root, "tokenise")[0].facts["tokens"], seconds, peak

    def after_long_prompts(rows, tokens):
        return in_own_process(name, [trace_of(tokenizer, sentences, tokens - 60, row) for row in range(rows)], 16)

    def long_answers(rows, tokens):
        return in_own_process(small, [text for text, _ in sentences[:rows]], tokens)

    for what, measure, rows in (
        (f"long prompts, {name}", after_long_prompts, 2),
        ("long answers, small model", long_answers, 2),
        ("a study, small model", study, 48),
    ):
        before = None
        for count, length in ((rows, 1000), (rows, 4000), (2 * rows, 4000)):
            found = tokens, seconds, peak = measure(count, length)
            ratios = " / ".join(f"{now / then:.1f}" for now, then in zip(found, before, strict=True)) if before else ""
            before = found
            sizes = {"tokens": f"{tokens:,}", "seconds": f"{seconds:.0f}", "peak GB": f"{peak / 1e9:.1f}"}
            yield {"work": what, "input": f"{count} × {length:,}", **sizes, "growth of each": ratios}


if __name__ == "__main__":
    model_name, asked, most = json.loads(Path("asked.json").read_text())
    (made, _), took = timed(ours, probeworks.load_model(model_name), as_asked(asked), most)
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([sum(len(example.ids) for example in made), took, peak_bytes]))
