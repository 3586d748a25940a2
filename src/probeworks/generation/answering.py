"""Answering every prompt `samples` times: in batches that fit, and only what the store lacks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from probeworks.common.errors import StudyError
from probeworks.common.progress import Progress
from probeworks.common.storage import digest
from probeworks.config.schema import Sampling
from probeworks.data.rows import Row
from probeworks.generation.answers import Answer, AnswerStore
from probeworks.generation.capture import Capture, is_worthwhile
from probeworks.generation.prompts import Prompt
from probeworks.generation.sampling import sample
from probeworks.model.core import Model
from probeworks.model.example import Ids
from probeworks.model.tokens import decode

HOST_BYTES, DEVICE_SHARE = 2 << 30, 0.5  # for one batch's cache and activations: on a CPU, and of a GPU's free memory
MOST_ROWS = {"cpu": 192, "cuda": 1024}  # past these, a step is no quicker for each row


def prompt_ids(model: Model, prompts: Sequence[Prompt], new_tokens: int, arguments: Mapping[str, Any]) -> list[Ids]:
    """Each with its generation prompt. One that leaves the answer no room is an error."""
    tokenise = model.tokeniser(chat_arguments=arguments)
    examples = tokenise([Row(each.chat.text, place=each.place, chat=each.chat, at_prompt_end=True) for each in prompts])
    room = new_tokens + len(model.tokenizer.tokenize(tokenise.chats.closing))
    for prompt, example in zip(prompts, examples, strict=True):
        if example and model.max_tokens and len(example.ids) + room > model.max_tokens:
            raise StudyError(
                f"{prompt.place} takes {len(example.ids)} tokens, and with an answer would pass the model's limit of "
                f"{model.max_tokens}. Lower generate.max_new_tokens, or shorten the prompt."
            )
    return [example.ids for example in examples if example]


def _cache_bytes(model: Model) -> int:
    """For each token, at most."""
    config, heads = model.config, model.heads or 1
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return (
        2
        * len(model.blocks)
        * (getattr(config, "num_key_value_heads", None) or heads)
        * head_width
        * model.dtype.itemsize
    )


@dataclass(frozen=True)
class _Task:
    prompt: Prompt
    ids: Ids
    sample: int


@dataclass
class Answerer:
    """The model is loaded only if an answer is lacking. `arguments` are for its chat template."""

    load_model: Callable[[], Model]
    settings: Sampling
    seed: int = 0
    arguments: Mapping[str, Any] = field(default_factory=dict)
    store: AnswerStore = field(default_factory=AnswerStore)
    capture: Capture | None = None
    generated: int = 0  # answers that the store lacked

    @cached_property
    def model(self) -> Model:
        return self.load_model()

    def _seed(self, prompt: Prompt, sample: int) -> str:
        return digest(prompt.identity, sample, self.seed)

    def _key(self, prompt: Prompt, sample: int) -> str:
        how = self.settings.temperature, self.settings.max_new_tokens, self.settings.stop
        return digest(self._seed(prompt, sample), how, self.arguments)

    def _batches(self, tasks: Sequence[_Task]) -> Iterator[list[_Task]]:
        """Of similar lengths, in a fixed order, so that a run resumed after a kill makes the very same ones."""
        model, ordered = self.model, sorted(tasks, key=lambda task: (-len(task.ids), task.ids))
        is_gpu = model.device.type == "cuda"
        room = DEVICE_SHARE * torch.cuda.mem_get_info(model.device)[0] if is_gpu else HOST_BYTES
        captured = sum(4 * model.width_of(site.kind) for site in self.capture.sites) if self.capture else 0
        start = 0
        while start < len(ordered):
            tokens = len(ordered[start].ids) + self.settings.max_new_tokens
            row_bytes = tokens * (_cache_bytes(model) + captured * is_worthwhile(model, tokens)) + 16 * model.vocabulary
            rows = max(min(int(room // row_bytes), MOST_ROWS["cuda" if is_gpu else "cpu"]), 1)
            samples, left = self.settings.samples, len(ordered) - start
            if rows > samples:  # whole prompts, in batches of one size: a small last one would take as many steps
                rows = samples * math.ceil(left / math.ceil(left / (rows - rows % samples)) / samples)
            yield ordered[start : start + rows]
            start += rows

    def _answer(self, batch: Sequence[_Task]) -> None:
        by_prompt: dict[Ids, list[_Task]] = {}
        for task in batch:
            by_prompt.setdefault(task.ids, []).append(task)
        seeds = [[int(self._seed(task.prompt, task.sample), 16) for task in own] for own in by_prompt.values()]
        capture = self.capture if is_worthwhile(self.model, len(batch[0].ids) + self.settings.max_new_tokens) else None
        sampled, widths = sample(self.model, list(by_prompt), seeds, self.settings, capture.sites if capture else ())
        answers, chats = {}, []
        for task, own in zip((task for tasks in by_prompt.values() for task in tasks), sampled, strict=True):
            text = decode(self.model.tokenizer, task.ids[-1], own.ids)[0] if own.ids else ""
            answers[self._key(task.prompt, task.sample)] = answer = Answer(text, own.ids, own.cut_off)
            chats.append(answer.after(task.prompt))
        if capture:
            capture.store(chats, sampled, widths)
        self.store.add(answers)

    def _answer_in_halves(self, batch: Sequence[_Task]) -> None:
        try:
            self._answer(batch)
            return
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise StudyError(
                    "The device runs out of memory on a single answer. Use dtype bfloat16, device_map auto, or a lower "
                    "generate.max_new_tokens."
                ) from error
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            self._answer_in_halves(half)

    def __call__(self, prompts: Sequence[Prompt]) -> dict[int, list[Answer]]:
        """Each prompt's samples, by its row."""
        keys = {prompt.row: [self._key(prompt, n) for n in range(self.settings.samples)] for prompt in prompts}
        lacking = [prompt for prompt in prompts if not self.store.answers.keys() >= set(keys[prompt.row])]
        if lacking:
            tasks = []
            every_ids = prompt_ids(self.model, lacking, self.settings.max_new_tokens, self.arguments)
            for prompt, ids in zip(lacking, every_ids, strict=True):
                tasks += [
                    _Task(prompt, ids, n) for n, key in enumerate(keys[prompt.row]) if key not in self.store.answers
                ]
            progress = Progress(len(tasks), "answers")
            for batch in self._batches(tasks):
                self._answer_in_halves(batch)
                progress.advance(len(batch))
            self.generated += len(tasks)
        return {row: [self.store.answers[key] for key in own] for row, own in keys.items()}
