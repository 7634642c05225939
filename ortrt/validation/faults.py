"""From a worker's fault to its cause."""

import dataclasses
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ortrt.finding import Finding, Kind, Severity, errors
from ortrt.model.graph import all_nodes
from ortrt.text import as_argument, listed, without_colour
from ortrt.validation.options import TITLES
from ortrt.validation.results import Verdict
from ortrt.validation.settings import Settings
from ortrt.validation.side import Side
from ortrt.worker.faults import Crashed, Fault, Hung, Raised
from ortrt.worker.probes.stacks import NATIVE_HEADING
from ortrt.worker.target import Interpreter

_SHOWN_LINES = 8
_STACK_LINES = 10
_NOISE = re.compile(r'^Extension modules|File "<(ortrt_probes|string)')
_STACK_STARTS = ("Fatal Python error", "Current thread", "Thread 0x", "Stack (most recent")
REFUSALS = frozenset({Kind.UNSUPPORTED_OP, Kind.UNSUPPORTED_DTYPE, Kind.PARSE_ERROR})
_SPECIFIC = (Kind.PROFILE_ERROR, Kind.STALE_ENGINE, Kind.OUT_OF_MEMORY, Kind.INPUT_MISMATCH)
_DURING = {
    "start": "while Python started",
    "import": "while importing",
    "session": "while creating the session",
    "first run": "in the first run",
    "run": "in a later run",
    "concurrent run": "in concurrent runs",
    "teardown": "at teardown",
}


def verdict(fault: Fault) -> Verdict:
    if isinstance(fault, Raised):
        return Verdict.FALLBACK if fault.type == "NotLoaded" else Verdict.ERROR
    return Verdict.TIMEOUT if isinstance(fault, Hung) else Verdict.CRASH


def from_log(side: Side, more: str = "", with_earlier: bool = True) -> list[Finding]:
    if not (text := f"{side.runner.log if with_earlier else ''}\n{more}".strip()):
        return []
    from ortrt.logs.diagnose import diagnose

    runner = side.runner
    versions = {} if runner.versions.exception() else {"ort": runner.versions.result()[-1]}
    versions |= {"trt": side.stack.trt} if side.stack and side.stack.trt else {}
    python = str(runner.target.path) if isinstance(runner.target, Interpreter) else None
    return diagnose(text, python=python, versions=versions, model=str(side.model.path))


def explain(fault: Fault, side: Side, shapes: str | None, settings: Settings) -> list[Finding]:
    """The root cause first. There is always an error among them."""
    title, during = TITLES[side.provider], _DURING.get(fault.phase, fault.phase)
    where = f"{during}, with {shapes}" if shapes else during
    raised = f"{fault.type}: {fault.message}" if isinstance(fault, Raised) else ""
    causes = _causes(side, fault.log, raised)
    doctor = shlex.join(["ortrt", "doctor", *side.runner.target.flags])
    fix = ["# examine the environment", doctor]
    if side.stack:
        small = settings.command("reduce", side.model.path, "--out", "small.onnx")
        fix = ["# shrink the model to the nodes at fault", small]
    if isinstance(fault, Raised):
        said = without_colour(raised).strip().splitlines()[:_SHOWN_LINES]
        if fault.type == "NotLoaded":
            effect = "a plain session would run without it, and the program would exit 0"
            kind, summary = Kind.PROVIDER_UNAVAILABLE, f"the {title} provider did not load"
            evidence = [f"{summary}: {effect}"]
        else:
            kind, summary = Kind.UNKNOWN, f"{title} failed {where}: {said[0][:300]}"
            evidence = [f"{title} raised {fault.type} {where}"]
        if causes:
            return [replace(causes[0], evidence=[*causes[0].evidence, *evidence]), *causes[1:]]
        evidence = [*_tail(fault.log), *said]
        return [Finding(kind=kind, summary=summary, evidence=evidence, fix=fix)]
    kind, summary = Kind.CRASH, f"the {title} worker {fault} {where}"
    if isinstance(fault, Hung):
        kind = Kind.HANG
        longer = dataclasses.replace(settings, timeout=settings.timeout * 4).command(
            "validate", side.model.path
        )
        fix = ["# if it was only slow, allow it longer", longer, f"# or: {fix[0][2:]}", *fix[1:]]
    elif isinstance(fault, Crashed) and fault.signal == "SIGKILL":
        kind = Kind.OUT_OF_MEMORY
        cause = (
            "for lack of memory" if fault.killed_for_memory else "(SIGKILL), most likely for memory"
        )
        summary = f"the {title} worker was killed {cause} {where}"
        fix = ["# give the machine or container more memory, or use smaller shapes and --jobs 1"]
    return [
        *causes,
        Finding(kind=kind, summary=summary, evidence=list(_last_words(fault.log)), fix=fix),
    ]


def _causes(side: Side, log: str, raised: str) -> list[Finding]:
    def known(text: str, with_earlier: bool = True) -> list[Finding]:
        found = errors(from_log(side, text, with_earlier))
        return [each for each in found if each.kind not in (Kind.UNKNOWN, Kind.CRASH)]

    causes = known(f"{log}\n{raised}")
    # The parser also refuses nodes in sessions that work: another provider then takes them.
    if causes and causes[0].kind in REFUSALS:
        if not raised:
            return [cause for cause in causes if cause.kind not in REFUSALS]
        if (own := known(raised, False)) and own[0].kind in _SPECIFIC:
            return own
    return causes


def ran_nothing(side: Side) -> list[Finding]:
    """Why a provider that loaded got no node."""
    title = TITLES[side.provider]
    counts = Counter(node.op_type for node in all_nodes(side.model.proto))
    seen = [f"{title} loaded, but ran no node; the model has {listed(dict(counts.most_common()))}"]
    if causes := [found for found in errors(from_log(side)) if found.kind is not Kind.UNKNOWN]:
        return [replace(causes[0], evidence=[*causes[0].evidence, *seen]), *causes[1:]]
    return [
        Finding(
            kind=Kind.UNSUPPORTED_OP,
            summary=f"{title} takes none of the model's nodes: {listed(counts) or 'it has none'}",
            evidence=[*_tail(side.runner.log), *seen],
            fix=["# see why each node is refused", _inspect(side.model.path)],
        )
    ]


def partly(side: Side, elsewhere: dict[str, list[str]], severity: Severity) -> list[Finding]:
    """Which nodes another provider ran, and what the log says of them."""
    count = sum(map(len, elsewhere.values()))
    reasons = [found for found in errors(from_log(side)) if found.kind is not Kind.UNKNOWN]
    away = [
        f"on {TITLES.get(name, name)}: {listed(nodes, 12)}" for name, nodes in elsewhere.items()
    ]
    return [
        Finding(
            kind=reasons[0].kind if reasons else Kind.UNSUPPORTED_OP,
            severity=severity,
            summary=f"{TITLES[side.provider]} left {count} of the model's nodes to other providers",
            evidence=[*away, *(reason.summary for reason in reasons[:4])],
            fix=["# see why each node is refused", _inspect(side.model.path)],
        )
    ]


def _inspect(model: Path) -> str:
    return shlex.join(["ortrt", "inspect", as_argument(model)])


def _tail(log: str) -> list[str]:
    lines = [line.rstrip()[:400] for line in without_colour(log).splitlines() if line.strip()]
    return lines[-_SHOWN_LINES:]


def _last_words(log: str) -> Iterator[str]:
    """The last lines of the log, then the stacks that were printed at death."""
    log, _, native = log.partition(NATIVE_HEADING)
    cut = min((at for word in _STACK_STARTS if (at := log.find(word)) >= 0), default=len(log))
    yield from _tail(log[:cut])
    python = [line[:200] for line in log[cut:].splitlines() if line and not _NOISE.search(line)]
    yield from python[:_STACK_LINES]
    if frames := native.strip().splitlines():
        # The signal handler's own frames come first, down to the C library that called it.
        handler = max((i for i, frame in enumerate(frames[:24]) if "libffi" in frame), default=-1)
        below = list(itertools.dropwhile(lambda frame: "/libc.so" in frame, frames[handler + 1 :]))
        yield NATIVE_HEADING
        yield from (
            f"  {frame.rpartition('/')[2][:200]}" for frame in (below or frames)[:_STACK_LINES]
        )
