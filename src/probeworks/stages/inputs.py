"""The results of earlier jobs, as the objects that the package works on."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probeworks.cache.store import Store
from probeworks.common.storage import digest, read_json
from probeworks.data.rows import Row
from probeworks.model.example import Continuation, Example
from probeworks.model.files import locate
from probeworks.model.sites import Site
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import BEHAVIOUR_FILE, DATA
from probeworks.workflow.sources import code_digest

if TYPE_CHECKING:
    from probeworks.model.core import Model


def _example(stored: dict[str, Any]) -> Example:
    lists = {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
    return Example(**{**stored, **lists, "marks": {name: tuple(at) for name, at in stored["marks"].items()}})


def _continued(example: Example, stored: dict[str, Any] | None) -> Example:
    more = stored and Continuation(tuple(stored["prompt"]), tuple(map(tuple, stored["answers"])), stored["correct"])
    return replace(example, continuation=more or None)


class Inputs:
    """Everything is read, and the model loaded, only when it is first used."""

    def __init__(self, context: Context) -> None:
        self.context, self.study = context, context.study
        self.data = context.plan.facts(DATA)

    @cached_property
    def rows(self) -> list[Row]:
        return [Row(**stored) for stored in read_json(self.context.file_of(DATA, "rows.json"))["rows"]]

    @cached_property
    def about(self) -> dict[str, Any]:
        """The model's facts."""
        return self.context.plan.facts(self.context.sibling("tokenise"))

    @property
    def sites(self) -> list[Site]:
        return [Site(**site) for site in self.about["sites"]]

    @property
    def poolings(self) -> list[str]:
        return ["none"] if self.data["per_token"] else list(dict.fromkeys(self.study.probe.pooling))

    @cached_property
    def corpus(self) -> Corpus:
        job = self.context.sibling("tokenise")
        stored = read_json(self.context.file_of(job, "examples.json"))
        examples = list(map(_example, stored["examples"]))
        if self.context.job.reads_behaviour:
            examples = list(map(_continued, examples, read_json(self.context.file_of(job, BEHAVIOUR_FILE))["examples"]))
        flagged = tuple(map(self.data["classes"].index, self.data["flagged"]))
        return Corpus([self.rows[index] for index in stored["rows"]], examples, flagged, self.data["per_token"])

    def load_model(self, fetched: dict[str, Any], dtype: str) -> "Model":
        from probeworks.model.loading import load_model

        spec = self.context.spec
        return load_model(
            locate(spec.name, fetched["revision"], fetched=True),
            dtype=dtype,
            device=spec.device,
            device_map=spec.device_map,
            adapter=spec.adapter and str(locate(spec.adapter, fetched["adapter_revision"], fetched=True)),
            trust_remote_code=spec.trust_remote_code,
        )

    @cached_property
    def model(self) -> "Model":
        return self.load_model(self.about, self.about["dtype"])

    @property
    def cache(self) -> Path:
        folder = self.study.cache.folder
        return Path(folder).expanduser() if folder else self.context.root / "cache"

    def store_for(self, load_model: Callable[[], "Model"], *variant: object) -> Store:
        weights = [self.about.get(key) for key in ("digest", "adapter_digest", "dtype")]
        code = [code_digest(f"probeworks.model.{module}") for module in ("extract", "loading")]
        return Store(self.cache / "activations" / digest(weights, code, variant), load_model)

    @cached_property
    def store(self) -> Store:
        return self.store_for(lambda: self.model)

    def loader(self, site: Site, pooling: str) -> Callable[[Corpus], Features]:
        return lambda corpus: self.store.features(corpus.examples, site, pooling)
