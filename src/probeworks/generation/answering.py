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
from probeworks.config.generation import Sampling
from probeworks.data.chat import THINK
from probeworks.data.rows import Row
from probeworks.generation.answers import Answer, AnswerStore
from probeworks.generation.capture import Capture, is_exact
from probeworks.generation.prompts import Prompt
from probeworks.generation.sampling import sample
from probeworks.model.chat_tokens import opens_reasoning
from probeworks.model.core import Model
from probeworks.model.example import Ids
from probeworks.model.tokens import decode

HOST_BYTES, DEVICE_SHARE = 2 << 30, 0.5  # for one batch's cache and activations: on a CPU, and of a GPU's free memory
MOST_ROWS = {"cpu": 192, "cuda": 1024}  # past these, a step is no quicker for each row
STEP_TOKENS = 16  # on a CPU, reading the weights for one more step takes as long as passing so many tokens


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

    def _most_rows(self, tokens: int, kept_bytes: int = 0) -> int:
        """Of so many tokens, for each of which more bytes may be kept than its keys and values."""
        model, is_gpu = self.model, self.model.device.type == "cuda"
        room = DEVICE_SHARE * torch.cuda.mem_get_info(model.device)[0] if is_gpu else HOST_BYTES
        row_bytes = tokens * (_cache_bytes(model) + kept_bytes) + 16 * model.vocabulary
        return max(min(int(room // row_bytes), MOST_ROWS["cuda" if is_gpu else "cpu"]), 1)

    def _batches(self, tasks: Sequence[_Task]) -> Iterator[tuple[list[_Task], Capture | None]]:
        """Of similar lengths, in a fixed order, so that a run resumed after a kill makes the very same ones."""
        waiting, samples = sorted(tasks, key=lambda task: (-len(task.ids), task.ids)), self.settings.samples
        while waiting:
            tokens = len(waiting[0].ids) + self.settings.max_new_tokens
            rows, capture = self._most_rows(tokens), None
            # On a GPU a second pass costs little beside generating.
            if self.capture and self.model.device.type == "cpu" and is_exact(self.model, tokens):
                fewer = self._most_rows(tokens, self.capture.token_bytes)
                added_steps = self.settings.max_new_tokens * (
                    1 / min(fewer, len(waiting)) - 1 / min(rows, len(waiting))
                )
                if added_steps * STEP_TOKENS < tokens:  # for each row, against a second pass over it
                    rows, capture = fewer, self.capture
            if rows > samples:  # whole prompts, in batches of one size: a small last one would take as many steps
                batches = math.ceil(len(waiting) / (rows - rows % samples))
                rows = samples * math.ceil(len(waiting) / batches / samples)
            yield waiting[:rows], capture
            del waiting[:rows]

    def _answer(self, batch: Sequence[_Task], capture: Capture | None) -> None:
        by_prompt: dict[Ids, list[_Task]] = {}
        for task in batch:
            by_prompt.setdefault(task.ids, []).append(task)
        seeds = [[int(self._seed(task.prompt, task.sample), 16) for task in own] for own in by_prompt.values()]
        sampled, widths = sample(self.model, list(by_prompt), seeds, self.settings, capture.sites if capture else ())
        tokenizer, answers, chats = self.model.tokenizer, {}, []
        for task, own in zip((task for tasks in by_prompt.values() for task in tasks), sampled, strict=True):
            opening = THINK if opens_reasoning(tokenizer.decode(task.ids[-2 * len(THINK) :])) else ""
            text = opening + decode(tokenizer, task.ids[-1], own.ids)[0] if own.ids else ""
            answers[self._key(task.prompt, task.sample)] = answer = Answer(text, own.ids, own.cut_off)
            chats.append(answer.after(task.prompt))
        if capture:
            capture.store(chats, sampled, widths)
        self.store.add(answers)

    def _answer_in_halves(self, batch: Sequence[_Task], capture: Capture | None) -> None:
        try:
            self._answer(batch, capture)
            return
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise StudyError(
                    "The device runs out of memory on a single answer. Use dtype bfloat16, device_map auto, or a lower "
                    "generate.max_new_tokens."
                ) from error
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            self._answer_in_halves(half, capture)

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
            for batch, capture in self._batches(tasks):
                self._answer_in_halves(batch, capture)
                progress.advance(len(batch))
            self.generated += len(tasks)
        return {row: [self.store.answers[key] for key in own] for row, own in keys.items()}
