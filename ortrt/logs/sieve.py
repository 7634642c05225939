"""Picks the few lines of a log that are worth a regular expression.

One automaton looks for the cues of all patterns in the text with its white space taken out, so that
a message is found wherever a console wrapped it.
"""

import string
from bisect import bisect_right
from collections import Counter, defaultdict
from functools import cache
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick

from ortrt.logs.cues import cues
from ortrt.logs.lines import bare
from ortrt.logs.signatures import Pattern, Rank, patterns, signatures

_EVERY_LINE, _EVERY_WORDING = 50, 300
"""How many lines with one cue are read as they come, and how many if their wording is new."""
_SHORT, _FEW_LINES = 200_000, 10_000
_SPACE = b" \t\r\xa0\xc2"
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NUMERALS = string.hexdigits.encode()
_ALPHANUMERIC = (string.ascii_lowercase + string.digits).encode()
_OUTLINE = bytes.maketrans(_ALPHANUMERIC, b"a" * len(_ALPHANUMERIC))


class Sieve:
    """A cue that floods a log is sampled, so that it costs little and hides no other cue."""

    def __init__(self) -> None:
        self._flooding: set[int] = set()
        self._dropped: set[int] = set()
        self._taken: Counter[int] = Counter()
        self._known: set[tuple[int, bytes]] = set()
        self._search = _automaton()[0]
        self._searched = list(range(len(_automaton()[1])))

    def error_found(self) -> None:
        """The log is not clean: more lines of a flood that is merely errors would add nothing."""
        self._dropped.update(filter(_only_marks_errors, self._flooding))

    def sampled(self) -> str | None:
        """The cue of an error, if it had so many wordings that some lines were passed over."""
        cue = min(self._flooding, default=None)
        return None if cue is None else _automaton()[1][cue][0].decode(errors="replace")

    def lines(self, lines: list[str], wanted: range) -> list[int]:
        # Stripping each line of a long log is too slow: there, a prefix hides a wrapped cue.
        short = len(lines) <= _FEW_LINES and sum(map(len, lines)) <= _SHORT
        squeezed = _squeezed(list(map(bare, lines)) if short else lines)
        starts = [0, *accumulate(map(len, squeezed))]
        first, last = starts[wanted.start], starts[wanted.stop]
        text = b"".join(squeezed)
        picked = set()
        repeats: set[bytes] = set()
        self._stop_searching_for_dropped()
        for index, start, end in self._search.find_matches_as_indexes(text, overlapping=True):
            if (near := text[start - 2 : end + 2]) in repeats:
                continue
            cue = self._searched[index]
            if cue in self._dropped or not first <= start < last:
                continue
            if cue in self._flooding:
                key = cue, near.translate(_OUTLINE)
                if near:  # empty at the very start of the text
                    repeats.add(near)
            elif self._taken[cue] >= _EVERY_WORDING:
                key = cue, near.translate(_OUTLINE)
                (self._flooding if _shows_fault(cue) else self._dropped).add(cue)
            elif self._taken[cue] >= _EVERY_LINE:
                key = cue, squeezed[bisect_right(starts, start) - 1].translate(None, _NUMERALS)
            else:
                key = cue, b"%d" % self._taken[cue]
            if key not in self._known:
                self._known.add(key)
                self._taken[cue] += 1
                picked.add(bisect_right(starts, start) - 1)
        return sorted(picked)

    def _stop_searching_for_dropped(self) -> None:
        if not self._dropped.isdisjoint(self._searched):
            self._searched = [cue for cue in self._searched if cue not in self._dropped]
            self._search = BytesAhoCorasick([_automaton()[1][cue][0] for cue in self._searched])


def candidates(lines: list[str]) -> list[Pattern]:
    """The patterns with a cue that starts in the first of these lines."""
    automaton, by_cue = _automaton()
    squeezed = _squeezed(lines)
    matches = automaton.find_matches_as_indexes(b"".join(squeezed), overlapping=True)
    found = sorted({cue for cue, start, _ in matches if start < len(squeezed[0])})
    return list(dict.fromkeys(pattern for cue in found for pattern in by_cue[cue][1]))


@cache
def _shows_fault(cue: int) -> bool:
    return any(signatures()[pattern.signature].is_fault for pattern in _automaton()[1][cue][1])


def _only_marks_errors(cue: int) -> bool:
    ranks = {signatures()[pattern.signature].rank for pattern in _automaton()[1][cue][1]}
    return ranks == {Rank.UNEXPLAINED}


def _squeezed(lines: list[str]) -> list[bytes]:
    return "\n".join(lines).encode(errors="replace").translate(_LOWER, _SPACE).split(b"\n")


@cache
def _automaton() -> tuple[BytesAhoCorasick, list[tuple[bytes, list[Pattern]]]]:
    by_cue = defaultdict(list)
    for pattern in patterns():
        if signatures()[pattern.signature].is_guess:
            continue
        for cue in _squeezed(sorted(cues(pattern.source))):
            by_cue[cue].append(pattern)
    return BytesAhoCorasick(list(by_cue)), list(by_cue.items())
