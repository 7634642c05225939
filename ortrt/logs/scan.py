"""Finds the known messages in a log of any size, in one pass."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ortrt.logs.lines import Block, blocks
from ortrt.logs.passing import blank_passing_tests
from ortrt.logs.sieve import Sieve
from ortrt.logs.signatures import Pattern, Rank, Signature, signatures, wordings
from ortrt.logs.window import AFTER, BEFORE, Hit, Window

_LONGEST_TEST = 5000
_HITS_KEPT = 40
_LINES_GUESSED = 60
"""Trying every wording is slow, so only this many errors, and as many other lines, get it."""
_BARE_MARKS = {"error-level", "error-word", "warning", "complaint"}
_COMMAND = re.compile(r"&&&& FAILED|FAILED \| Runtime:|Command '.* returned non-zero")
"""A line that repeats the failed command: its words say what was asked, not what went wrong."""


def scan(chunks: Iterable[str]) -> list[Hit]:
    """The first hits of each signature, in the log's order."""
    hits: list[Hit] = []
    seen: Counter[Pattern] = Counter()
    guessed: Counter[bool] = Counter()
    sieve = Sieve()
    for block, wanted in _stretches(chunks):
        for index in sieve.lines(block.lines, wanted):
            hits += _hits(Window(block, index), seen, guessed)
        if any(_is_certain_error(signatures()[pattern.signature]) for pattern in seen):
            sieve.error_found()
    if cue := sieve.sampled():
        hits.append(Hit("sampled", 0, "", {"value": cue}))
    return hits


def _is_certain_error(signature: Signature) -> bool:
    return signature.is_fault and not signature.given and not signature.is_guess


def _stretches(chunks: Iterable[str]) -> Iterator[tuple[Block, range]]:
    """Blocks, each with the lines whose neighbours and whose test's outcome it holds."""
    block, start = Block(), 0
    for more in blocks(chunks):
        block += more
        size = len(block.lines)
        test = blank_passing_tests(block.lines)
        stop = size if test is None or size - test > _LONGEST_TEST else test
        stop = max(start, min(stop, size - AFTER))
        if stop > start:
            yield block, range(start, stop)
        kept = max(0, stop - BEFORE)
        block, start = block.tail(kept), stop - kept
    yield block, range(start, len(block.lines))


def _hits(window: Window, seen: Counter[Pattern], guessed: Counter[bool]) -> Iterator[Hit]:
    table = signatures()
    found = [
        (pattern, hit)
        for pattern in window.candidates
        if seen[pattern] < _HITS_KEPT or table[pattern.signature].excuses
        for hit in window.hits(pattern)
    ]
    if any(table[hit.signature].excuses for _, hit in found):
        found = [pair for pair in found if table[pair[1].signature].rank is not Rank.UNEXPLAINED]
    elif not _COMMAND.search(window.line):
        found += islice(_guesses(window, {hit.signature for _, hit in found}, guessed), 1)
    for pattern, hit in found:
        if hit.signature != "complaint" and seen[pattern] < _HITS_KEPT:
            seen[pattern] += 1
            yield hit


def _guesses(
    window: Window, names: set[str], guessed: Counter[bool]
) -> Iterator[tuple[Pattern, Hit]]:
    """What the wording suggests of a line that is known only as an error, warning or complaint."""
    table = signatures()
    faults = {name for name in names if table[name].is_fault}
    marks = faults or {name for name in names if table[name].rank is not Rank.FACT}
    if not marks or not marks <= _BARE_MARKS:
        return
    guessed[bool(faults)] += 1
    if guessed[bool(faults)] > _LINES_GUESSED:
        return
    for pattern in wordings():
        guess = table[pattern.signature]
        if not guess.is_fault:
            fits = "warning" in marks
        else:
            fits = bool(faults) or ("complaint" in marks and guess.rank is Rank.WORDING)
        for hit in window.hits(pattern) if fits else []:
            yield pattern, replace(hit, warned=guess.is_fault and not faults)
