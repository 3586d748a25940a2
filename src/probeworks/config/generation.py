"""The settings under `generate`: how the answers are sampled and graded."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from probeworks.config.base import Count, Importable, NonNegative, OneOrMore, Pattern, Settings


class Grade(Settings):
    pattern: Pattern | None = None
    """A regular expression, searched for in the answer. Without `equals`, the grade is whether it is found."""
    equals: str | None = None
    """What the pattern's first group must be: `"{answer}"`. An answer without the pattern cannot be graded."""
    contains: Annotated[list[Annotated[str, Field(pattern=r"\S")]], OneOrMore] = []
    """Phrases, of which the answer must hold one, whatever the letter case."""
    use: Importable | None = None
    """Your function, as `package.module:name`. From the answer's text and its row it gives True, False or None."""

    @property
    def modules(self) -> list[str]:
        return [self.use.partition(":")[0]] if self.use else []

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.pattern, self.contains, self.use))) != 1 or (self.equals and not self.pattern):
            raise ValueError("give one of pattern (perhaps with equals), contains and use")
        return self


class Sampling(Settings):
    samples: Count = 4
    """Answers to each prompt."""
    max_new_tokens: Count = 256
    """An answer that has not ended by then is cut off."""
    temperature: NonNegative = 0.8
    """0 is greedy. The model's own `top_k`, `top_p` and repetition penalty are not applied."""
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore] = []
    """Texts that end an answer, for a model that does not end its turns."""

    @model_validator(mode="after")
    def _samples_differ(self) -> Self:
        if self.temperature == 0 and self.samples > 1:
            raise ValueError("at temperature 0 every sample is the same; set samples: 1")
        return self


class Generate(Sampling):
    grade: Grade
    """How an answer gets its label, true or false."""
    cut_off: Literal["auto", "leave_out", "grade"] = "auto"
    """What becomes of a cut-off answer. `auto` grades it for `contains`, and otherwise leaves it out."""
