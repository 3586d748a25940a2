"""From a file's bytes to its text."""

import charset_normalizer

from probeworks.common.errors import StudyError, listing

# Windows-1252 text holds a pair of bytes that is valid UTF-8 only by rare accident, as in `É”`.
MOST_ACCIDENTS = 0.1


def _first_stray_line(content: bytes) -> int:
    """The line of the first byte that is not UTF-8, or 0."""
    try:
        content.decode()
    except UnicodeDecodeError as error:
        return len(content[: error.start + 1].splitlines())
    return 0


def _is_partly_utf8(content: bytes) -> bool:
    valid = content.decode(errors="ignore")
    accents = len(valid) - len(valid.encode("ascii", errors="ignore"))
    return accents > MOST_ACCIDENTS * (len(content) - len(valid.encode()))


def decode(name: str, content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and notes for the report. `encoding` says what the file is if it is not Unicode."""
    if b"\0" not in content and not _first_stray_line(content):  # a guess could take a lone minus sign for noise
        return content.decode("utf-8-sig"), []
    encodings = list(dict.fromkeys(["utf_8", "utf_16", encoding or "cp1252"]))
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=encodings, threshold=10 if encoding else 0.2, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise StudyError(
            f"{name}, line {_first_stray_line(content) or 1}: this is not text in {listing(encodings)}. "
            "Save the file as UTF-8, or set data.encoding."
        )
    if decoded.encoding != "cp1252" or encoding:
        return str(decoded), []
    if _is_partly_utf8(content):
        raise StudyError(
            f"{name}, line {_first_stray_line(content)}: a byte here is not UTF-8, though other text in the file is. "
            "Retype that character and save the file as UTF-8."
        )
    return str(decoded), [f"{name} was read as Windows-1252."]
