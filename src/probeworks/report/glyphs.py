"""Characters that a format cannot draw are spelt out, never dropped or boxed in silence."""

import unicodedata
from collections.abc import Container, Iterable

from fontTools.ttLib import TTFont, TTLibError

_JOINERS = "\u200c\u200d"


def code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"


def visible(text: str, undrawable: Container[str] = ()) -> str:
    """Line ends become spaces, and control characters (which can reorder a page) their code points."""

    def shown(character: str) -> str:
        if character in "\n\r\t":
            return " "
        hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS
        return code_point(character) if hidden or character in undrawable else character

    return text if text.isascii() and text.isprintable() else "".join(map(shown, unicodedata.normalize("NFC", text)))


def not_in_fonts(characters: Iterable[str], fonts: Iterable[str]) -> set[str]:
    missing = {c for c in characters if not c.isascii() and c not in f"{_JOINERS}\ufe0f"}
    for path in fonts if missing else ():
        try:
            with TTFont(path, fontNumber=0, lazy=True) as font:
                covered = font.getBestCmap() or {}
        except TTLibError, OSError, KeyError:
            continue
        if not (missing := {character for character in missing if ord(character) not in covered}):
            break
    return missing
