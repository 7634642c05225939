"""Compares one output with its reference, element by element or by a measure of the whole."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from ortrt.finding import InputError
from ortrt.model.generate import Data
from ortrt.model.samples import flattened
from ortrt.model.shapes import spell
from ortrt.model.tensors import Array, dtype_name
from ortrt.text import counted
from ortrt.validation.metrics import Metric
from ortrt.validation.results import Output, Worst
from ortrt.validation.tolerance import Tolerance

_CAP = 1e30
"""JSON has no infinity."""


def badness(output: Output) -> tuple[bool, float]:
    failed = output.agrees is False
    return failed, (_CAP if failed else 0.0) if output.used is None else output.used


def compare(name: str, tested: Data, reference: Data, metric: Metric, default: Tolerance) -> Output:
    ours, theirs = dict(flattened(name, tested)), dict(flattened(name, reference))
    if ours.keys() != theirs.keys():
        detail = f"holds {_outline(tested)}, and the reference {_outline(reference)}"
        return Output(name=name, agrees=False, metric=metric.name, detail=detail)
    tolerance = replace(
        default,
        rtol=metric.numbers.get("rtol", default.rtol),
        atol=metric.numbers.get("atol", default.atol),
    )
    with np.errstate(all="ignore"):
        parts = [_tensor(key, ours[key], theirs[key], metric, tolerance) for key in ours]
    worst = max(parts, key=badness, default=Output(name=name, agrees=True, detail="empty"))
    detail = worst.detail if worst.name == name else f"{worst.name}: {worst.detail}"
    return msgspec.structs.replace(worst, name=name, metric=metric.name, detail=detail)


def form_difference(tested: Array, reference: Array) -> str | None:
    if tested.shape != reference.shape:
        return f"has the shape {spell(tested.shape)}, and the reference {spell(reference.shape)}"
    if dtype_name(tested) != dtype_name(reference):
        return f"is {dtype_name(tested)}, and the reference {dtype_name(reference)}"
    return None


def _tensor(name: str, tested: Array, reference: Array, metric: Metric, limit: Tolerance) -> Output:
    if difference := form_difference(tested, reference):
        return Output(name=name, agrees=False, detail=difference)
    if not tested.size:
        return Output(name=name, agrees=True, detail="empty")
    kind = tested.dtype.kind
    loosened = metric.name != "elementwise" or metric.numbers
    if kind in "OUS" or (kind in "biu" and not loosened and (limit.atol or 0) < 1):
        return _exactly(name, tested, reference)
    wide = np.result_type(tested.dtype, np.float32 if kind in "fc" else np.float64)
    ours, theirs = tested.astype(wide, copy=False), reference.astype(wide, copy=False)
    if kind == "c":
        ours, theirs = (np.stack([each.real, each.imag], -1) for each in (ours, theirs))
    special = ~(np.isfinite(ours) & np.isfinite(theirs))
    if special.any():
        if problem := _not_finite(name, ours, theirs, special):
            return problem
        ours, theirs = np.where(special, 0, ours), np.where(special, 0, theirs)
    if kind in "biu":
        limit = replace(limit, atol=limit.atol or 0.0)
    return _numbers(name, ours, theirs, metric, limit)


def _exactly(name: str, tested: Array, reference: Array) -> Output:
    if tested.dtype.kind in "OUS":
        tested, reference = tested.astype(str), reference.astype(str)
    differs = np.asarray(tested != reference)
    if not differs.any():
        return Output(name=name, agrees=True, detail="equal", used=0.0, max_error=0.0)
    detail = f"{np.count_nonzero(differs)} of {counted(differs.size, 'element')} differ"
    worst = _element(tested, reference, int(differs.argmax()))
    return Output(name=name, agrees=False, detail=detail, worst=worst)


def _not_finite(name: str, tested: Array, reference: Array, special: Array) -> Output | None:
    wrong = special & (tested != reference) & ~(np.isnan(tested) & np.isnan(reference))
    if not wrong.any():
        return None
    share = f"{np.count_nonzero(wrong)} of {counted(wrong.size, 'element')}"
    if np.isfinite(tested[wrong]).all():
        detail = f"is finite in {share} where the reference is NaN or infinite"
    else:
        detail = f"is NaN or infinite in {share}, unlike the reference"
    worst = _element(tested, reference, int(wrong.argmax()))
    return Output(name=name, agrees=False, detail=detail, worst=worst)


def _numbers(
    name: str, tested: Array, reference: Array, metric: Metric, limit: Tolerance
) -> Output:
    error, allowed = np.abs(tested - reference), limit.allowed(reference)
    shares = np.where(error == 0, 0, np.minimum(np.nan_to_num(error / allowed, nan=_CAP), _CAP))
    at = int(shares.argmax())
    cosine, snr = _similarity(tested, reference)
    wanted = metric.numbers
    if metric.name == "cosine":
        used = (1 - cosine) / max(1 - wanted["min"], 1e-15)
        detail = f"cosine {cosine:.6f}, and at least {wanted['min']:g} is wanted"
    elif metric.name == "snr":
        used = 10 ** min((wanted["min"] - snr) / 20, 30)
        detail = f"signal-to-noise {snr:.1f} dB, and at least {wanted['min']:g} is wanted"
    elif metric.name == "topk":
        used, detail = _top(tested, reference, allowed, int(wanted["k"]))
    else:
        used = float(
            np.quantile(shares, wanted["q"], method="higher") if "q" in wanted else shares.flat[at]
        )
        outside = np.count_nonzero(shares > 1)
        detail = f"{outside} of {counted(shares.size, 'element')} outside the tolerance"
    bounds = [
        min(float(each.flat[at]), _CAP) for each in (error, np.broadcast_to(allowed, error.shape))
    ]
    return Output(
        name=name,
        agrees=used <= 1,
        detail=detail,
        used=max(used, 0.0),
        max_error=min(float(error.max()), _CAP),
        cosine=cosine,
        worst=_element(tested, reference, at, *bounds),
    )


def _similarity(tested: Array, reference: Array) -> tuple[float, float]:
    """The cosine, and the signal-to-noise ratio in decibels."""
    unit = max(float(np.abs(tested).max()), float(np.abs(reference).max())) or 1.0
    ours, theirs = (np.divide(each.ravel(), unit, dtype=np.float64) for each in (tested, reference))
    noise, signal = (math.sqrt(np.square(each).sum()) for each in (ours - theirs, theirs))
    if not noise:
        return 1.0, math.inf
    norms = signal * math.sqrt(np.square(ours).sum())
    cosine = float(np.clip((ours * theirs).sum() / norms, -1, 1)) if norms else 0.0
    return cosine, 20 * math.log10(signal / noise) if signal else -math.inf


def _top(tested: Array, reference: Array, allowed: Array, k: int) -> tuple[float, str]:
    """Each of a row's k highest must be among the reference's, or tie with the last of those."""
    width = next((size for size in reversed(reference.shape) if size > 1), 1)
    if k >= width:
        summary = f"the top {k} of {counted(width, 'value')} are always the same"
        raise InputError(summary, fix=["# give a smaller k, as in --metric topk:1"])
    ours, theirs = tested.reshape(-1, width), reference.reshape(-1, width)
    chosen = np.argsort(-ours, axis=-1, kind="stable")[:, :k]
    bar = -np.sort(-theirs, axis=-1)[:, :k][:, -1:]
    short = bar - np.take_along_axis(theirs, chosen, -1)
    slack = np.take_along_axis(
        np.broadcast_to(allowed, reference.shape).reshape(-1, width), chosen, -1
    )
    shares = np.where(short > 0, np.minimum(short / (2 * slack), _CAP), 0).max(-1)
    rows = counted(len(shares), "row")
    return float(shares.max()), f"the top {k} differ in {np.count_nonzero(shares > 1)} of {rows}"


def _element(
    tested: Array,
    reference: Array,
    at: int,
    error: float | None = None,
    allowed: float | None = None,
) -> Worst:
    index = [int(number) for number in np.unravel_index(at, tested.shape)]
    ours, theirs = str(tested.flat[at])[:80], str(reference.flat[at])[:80]
    return Worst(index=index, tested=ours, reference=theirs, error=error, allowed=allowed)


def _outline(data: Data) -> str:
    if isinstance(data, list):
        return f"a sequence of {len(data)}"
    return "nothing" if data is None else "a tensor"
