"""Matches patterns against one line among its neighbours, however a console wrapped them."""

import re
from dataclasses import dataclass
from itertools import pairwise

from ortrt.logs.lines import LONGEST, Block, bare
from ortrt.logs.sieve import candidates
from ortrt.logs.signatures import Pattern, Rank, signatures

BEFORE, AFTER = 4, 6
"""The lines around a cue that a message may span."""
_NARROWEST = 60
_QUOTED = 220
_STAMPED = re.compile(r"\[\d\d/|\[?\d{4}-\d\d-|\[[EWIV]\]|\[T\w+\]")
_MESSAGE = re.compile(rf"{_STAMPED.pattern}|(?!_)[\w.]*(Error|Warning|ERROR|WARNING)\b|$")
_MIDSENTENCE = re.compile(r"(?!\S+: |\d{4}-)[^A-Z\[]")
_VERBOSE = re.compile(r"\[V[\]:]|VERBOSE[\]:]|\d UNKNOWN\]")
"""A builder tries much that fails, and says so at this level."""


@dataclass(frozen=True)
class Hit:
    signature: str
    line: int
    quote: str
    fields: dict[str, str]
    matched: str = ""
    """The text from the match to the end of its line."""
    warned: bool = False
    """The signature is of an error, but only guessed from a line that is none."""


class Window:
    def __init__(self, block: Block, index: int) -> None:
        first = max(0, index - BEFORE)
        saved = block.lines[first : index + AFTER + 1]
        lines, at = [bare(line) for line in saved], index - first
        self.number, self.line = block.numbers[index], lines[at]
        self.candidates = candidates(lines[at:])
        surely, maybe = _breaks(saved, lines)
        self._views = dict.fromkeys(_joined(lines, joins, at) for joins in (surely, maybe))
        self._message = _message(lines[: at + 1], surely, maybe)
        self._verbose = bool(_VERBOSE.search(self.line)) and "[E" not in self.line

    def hits(self, pattern: Pattern) -> list[Hit]:
        signature = signatures()[pattern.signature]
        if self._verbose and signature.is_fault:
            return []
        if signature.veto and re.search(signature.veto, self._message):
            return []
        for text, start in list(self._views)[: 1 if signature.rank is Rank.UNEXPLAINED else 2]:
            end = start + len(self.line)
            matches = [
                m for m in pattern.regex.finditer(text) if m.start() < end and m.end() > start
            ]
            if matches:
                return [
                    Hit(pattern.signature, self.number, _quote(m), _captured(m), _onward(m))
                    for m in matches
                ]
        return []


def _breaks(saved: list[str], lines: list[str]) -> tuple[list[bool], list[bool]]:
    """Which lines surely go on in the next, and which may."""
    width = _console_width(saved)
    ends = [bool(_MESSAGE.match(below)) for below in [*lines[1:], ""]]
    pairs = list(zip(map(len, saved), ends, strict=True))
    return (
        [length == LONGEST or (length == width and not end) for length, end in pairs],
        [length == LONGEST or (length >= _NARROWEST and not end) for length, end in pairs],
    )


def _console_width(lines: list[str]) -> int | None:
    """Two lines in a row that are as long as any, and begin differently, show it."""
    widest = max(map(len, lines))
    for line, below in pairwise(lines):
        if len(line) == len(below) == widest >= _NARROWEST and line[:3] != below[:3]:
            return widest
    return None


def _joined(lines: list[str], joins: list[bool], at: int) -> tuple[str, int]:
    """The text, and where line `at` starts in it."""
    parts = [line if join else line + "\n" for line, join in zip(lines, joins, strict=True)]
    return "".join(parts), sum(map(len, parts[:at]))


def _message(lines: list[str], surely: list[bool], maybe: list[bool]) -> str:
    """The last line, after those that it plainly continues: they hold its level."""
    *above, message = lines
    for index, line in reversed(list(enumerate(above))):
        midsentence = _MIDSENTENCE.match(message) and not line.endswith(".")
        if not (surely[index] or (maybe[index] and midsentence)):
            break
        message = line + message
    return message


def _captured(match: re.Match[str]) -> dict[str, str]:
    return {name: " ".join(text.split()) for name, text in match.groupdict().items() if text}


def _onward(match: re.Match[str]) -> str:
    return match[0] + match.string[match.end() :].partition("\n")[0]


def _quote(match: re.Match[str]) -> str:
    """The match's lines; of long ones, the part from just before the match."""
    text = match.string
    begin = text.rfind("\n", 0, match.start() + 1) + 1
    end = text.find("\n", match.end() - 1)
    end = len(text) if end < 0 else end
    left = max(begin, min(match.start() - 30, end - _QUOTED))
    right = min(end, max(left + _QUOTED, min(match.end(), left + 2 * _QUOTED)))
    quote = " ".join(text[left:right].split())
    return "..." * (left > begin) + quote + "..." * (right < end)
