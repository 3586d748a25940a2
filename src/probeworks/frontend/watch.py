"""Colouring tokens in the terminal as they are generated."""

import os
import sys
from typing import Any

from probeworks.frontend.score import model_for
from probeworks.probing.probe import Probe
from probeworks.probing.streaming import stream
from probeworks.report.floats import Token
from probeworks.report.glyphs import visible


def watch(
    probe: Probe, prompt: str, new_tokens: int, model: Any = None, adapter: str | None = None, *, chat: bool = False
) -> None:
    """Orange is above the threshold and blue below. Where there is no colour, scores follow in braces."""
    pooled, read = None, 0
    coloured = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    asked = [[{"role": "user", "content": prompt}]] if chat else [prompt]
    for token in stream(model_for(probe, model, adapter), probe, asked, new_tokens):
        text = "\n".join(map(visible, token.text.split("\n")))  # a model can write escape sequences
        if token.score is not None and coloured:
            red, green, blue = bytes.fromhex(Token.scored(text, token.score, probe.threshold, probe.spread).colour)
            text = f"\033[30;48;2;{red};{green};{blue}{';4' * token.generated}m{text}\033[0m"
        elif token.score is not None:
            text += f"{{{token.score:.1f}}}"
        if token.pooled is not None:
            pooled, read = token.pooled, read + 1
        print(text, end="", flush=True)
    print()
    if pooled is not None and not probe.per_token:
        if not probe.target.flagging:
            print(f"Predicted {pooled:.4g}.")
            return
        threshold = float(probe.threshold_at(read))
        verdict = "flagged" if pooled > threshold else "not flagged"
        print(f"Score {pooled:.2f}, threshold {threshold:.2f}: {verdict} as {visible(probe.flags)}.")
