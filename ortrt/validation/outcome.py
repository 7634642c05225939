"""Words for what the judge saw: mismatches, and agreement that proves too little."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ortrt.finding import Finding, Kind, Severity, not_checked
from ortrt.model.graph import label
from ortrt.text import counted, listed
from ortrt.validation.judge import Judge
from ortrt.validation.options import TITLES
from ortrt.validation.results import Output, Result
from ortrt.validation.settings import Settings
from ortrt.validation.side import Side

_REAL_DATA = "# validate on real data: add --inputs with an .npz file or a folder of them"


def describe(output: Output) -> Iterator[str]:
    cosine = "" if output.cosine is None else f"; cosine {output.cosine:.6f}"
    yield f"{output.name}: {output.detail}{cosine}"
    if worst := output.worst:
        bounds = (
            ""
            if worst.error is None
            else f" (error {worst.error:.3g}, allowed {worst.allowed:.3g})"
        )
        yield f"  worst at {worst.index}: {worst.tested}, against {worst.reference}{bounds}"


def mismatch(judge: Judge, result: Result, settings: Settings, side: Side) -> Finding:
    failed = [output for output in judge.outputs.values() if output.agrees is False]
    title, path = TITLES[settings.provider], Path(result.model)
    evidence = [line for output in failed[:8] for line in describe(output)]
    if judge.failed:
        share = f"{judge.failed} of {counted(judge.samples, 'sample')}"
        evidence.append(
            f"{share} failed ({judge.failed / judge.samples:.0%}); worst: {judge.worst}"
        )
    if judge.repeats:
        evidence.append("it repeats its answer to the sample before")
    if judge.cpu_confirms is not None:
        sides = "agrees with the reference" if judge.cpu_confirms else "differs from both"
        evidence.append(f"the CPU {sides}")
    names = listed(output.name for output in failed)
    kind, summary = Kind.PRECISION_LOSS, f"{names} on {title} differs from {result.reference}"
    fix = ["# find the node at fault", settings.command("reduce", path, "--out", "small.onnx")]
    if settings.provider == "tensorrt":
        fix += ["# or: try remedies", settings.command("fix", path, "--out", "fixed")]
    if not judge.failed:
        kind = Kind.CUDA_CONTEXT
        summary = (
            f"{names} on {title} is right alone, and wrong with {settings.concurrency} threads"
        )
        fix = ["# give each thread a session of its own, or hold a lock around run()"]
    elif side.replays and not settings.io_binding:
        kind = Kind.BAD_OPTION
        summary = f"{title} replays a CUDA graph, which does not see the inputs of a plain run()"
        fix = ["# turn the CUDA graph off, or serve with I/O binding and add --io-binding"]
    elif side.reused_engine:
        kind = Kind.STALE_ENGINE
        summary += ", perhaps through a cached engine of other weights"
        folder = settings.provider_options.get("trt_engine_cache_path", ".")
        fix = [
            "# check the cache",
            shlex.join(["ortrt", "cache", "check", folder, *settings.target.flags]),
        ]
    elif result.precision == "fp16" and any("is NaN or inf" in each.detail for each in failed):
        summary = f"{names} on {title} overflows in fp16: it is NaN or infinite"
        fix = [
            "# keep the overflowing part in fp32",
            settings.command("fix", path, "--out", "fixed"),
        ]
    elif result.precision == "tf32" and all((each.cosine or 0) > 0.9 for each in failed):
        again = settings.command("validate", path)
        fix += ["# or: see whether TF32's rounding is the cause", f"NVIDIA_TF32_OVERRIDE=0 {again}"]
    elif result.precision not in ("fp32", "tf32"):
        summary += f" by more than {result.precision} explains"
        fix.append("# or: if the task tolerates this, say how with --metric or --compare")
    if any(
        output.worst and output.cosine is None and "differ" in output.detail for output in failed
    ):
        evidence.append(
            "whole numbers must be equal; after a threshold or a sort, rounding moves some"
        )
    return Finding(kind=kind, summary=summary, evidence=evidence, fix=fix)


def doubts(judge: Judge, result: Result) -> Iterator[Finding]:
    """An error here makes the verdict inconclusive."""
    if judge.random:
        yield Finding(
            kind=Kind.NOT_CHECKED,
            summary=f"{listed(judge.random)} is random, so no two providers need agree on it",
            evidence=[f"{name} depends on {label(node)}" for name, node in judge.random.items()],
            fix=[
                "# export the model in evaluation mode, with any noise as an input",
                "# or: judge only the other outputs, by adding "
                + shlex.join(
                    word for name in judge.random for word in ("--metric", f"{name}=skip")
                ),
            ],
        )
    weak = {name: each.weakness for name, each in judge.evidence.items() if each.weakness}
    if len(weak) == len(judge.evidence) and not judge.random:
        yield Finding(
            kind=Kind.NOT_CHECKED,
            summary="the outputs agree, but say nothing of the engine"
            if weak
            else "no output was compared",
            evidence=[f"{name} is {why} on both sides" for name, why in weak.items()],
            fix=[_REAL_DATA if weak else "# leave at least one output without the metric skip"],
        )
    elif weak:
        yield not_checked(
            f"agreement on {listed(weak)} is weak evidence",
            [f"{name} is {why} on both sides" for name, why in weak.items()],
            [_REAL_DATA],
        )
    if special := [n for n, each in judge.evidence.items() if each.not_finite and n not in weak]:
        yield not_checked(
            f"{listed(special)} holds NaN or infinity on both sides", [], [_REAL_DATA]
        )
    if result.generated_inputs and result.precision not in ("fp32", "tf32"):
        summary = f"{result.precision} was tried on generated inputs alone, not on real data"
        yield not_checked(summary, [], [_REAL_DATA])


def remarks(judge: Judge, settings: Settings) -> Iterator[Finding]:
    if judge.reference_off:
        reference, tested = TITLES[settings.reference_provider], TITLES[settings.provider]
        yield Finding(
            kind=Kind.PRECISION_LOSS,
            severity=Severity.WARNING,
            summary=f"the {reference} reference is off, not {tested}, which matches the CPU",
            evidence=[line for output in judge.reference_off.values() for line in describe(output)],
            fix=["# compare this model with the CPU: add --reference cpu"],
        )
    if judge.sensitive:
        yield Finding(
            kind=Kind.PRECISION_LOSS,
            severity=Severity.WARNING,
            summary=f"{listed(judge.sensitive)} is off by rounding, which this graph magnifies",
            evidence=[
                *(line for output in judge.sensitive.values() for line in describe(output)),
                "the CPU's answer moves as far when the inputs move by one rounding step",
            ],
            fix=["# if that matters, serve in fp32 with TF32 off", "export NVIDIA_TF32_OVERRIDE=0"],
        )
    if judge.ties:
        yield Finding(
            kind=Kind.BENIGN,
            severity=Severity.INFO,
            summary=f"{listed(sorted(judge.ties))} differs only where scores nearly tie",
        )
