"""The library: each function returns the report that its command prints as JSON.

Bad usage and unreadable input raise InputError. A problem in what was examined is a finding.
"""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypedDict, Unpack

from ortrt.finding import InputError
from ortrt.model.shapes import Profile
from ortrt.validation.settings import DEFAULT_TIMEOUT, Provider, Settings
from ortrt.worker.named import target_from

if TYPE_CHECKING:
    from ortrt.diagnosis.examine import DoctorReport
    from ortrt.inspection.result import InspectReport
    from ortrt.logs.explain import ExplainReport
    from ortrt.stack.check import CheckReport
    from ortrt.stack.request import Request
    from ortrt.stack.resolve import ResolveReport
    from ortrt.validation.results import ValidateReport

_Path = str | os.PathLike[str]
_Shapes = Mapping[str, Sequence[int]]
_Bounds = Mapping[str, tuple[Sequence[int], Sequence[int], Sequence[int]]]


class _Versions(TypedDict, total=False):
    ort: str
    trt: str
    cuda: str
    cudnn: str
    cublas: str
    python_version: str
    driver: str | Sequence[str]
    sm: str | Sequence[str]
    gpu: str | Sequence[str]
    build: str
    platform: str
    packages: Sequence[str]
    keep: Sequence[_Path]


def resolve(**versions: Unpack[_Versions]) -> "ResolveReport":
    """A whole stack that works with the given parts: `resolve(trt="10.9", gpu="A10").stack`."""
    from ortrt.stack.resolve import resolve

    return resolve(_request(versions))


def check(file: _Path | None = None, **versions: Unpack[_Versions]) -> "CheckReport":
    """Whether the versions, and those that `file` would install, work together."""
    from ortrt.stack.check import check

    _refuse_empty(file=file)
    return check(_request(versions), _optional(file))


def doctor(
    *,
    python: _Path | None = None,
    image: str | None = None,
    quick: bool = False,
    no_gpu: bool = False,
    imports: Sequence[str] = (),
    library: _Path | None = None,
) -> "DoctorReport":
    """Whether the TensorRT provider works in an environment, and if not, why."""
    from ortrt.diagnosis.examine import doctor

    _refuse_empty(python=python, image=image, library=library)
    target, file = target_from(python, image), None if library is None else os.fspath(library)
    return doctor(target, quick=quick, no_gpu=no_gpu, imports=imports, library=file)


def validate(
    *models: _Path,
    python: _Path | None = None,
    image: str | None = None,
    provider: Provider = "tensorrt",
    reference: Provider | None = None,
    reference_model: _Path | None = None,
    reference_python: _Path | None = None,
    reference_image: str | None = None,
    imports: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int = 1,
    fp16: bool = False,
    bf16: bool = False,
    int8: bool = False,
    calibration_table: _Path | None = None,
    provider_options: Mapping[str, bool | int | str] | None = None,
    custom_ops: Sequence[_Path] = (),
    plugins: Sequence[_Path] = (),
    shapes: _Shapes | None = None,
    profile: _Bounds | None = None,
    inputs: _Path | None = None,
    expected: _Path | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    metrics: Sequence[str] = (),
    compare: str | None = None,
    require_full: bool = False,
    concurrency: int = 1,
    io_binding: bool = False,
    cache: bool = True,
    cache_dir: _Path | None = None,
) -> "ValidateReport":
    """Validate models in workers of their own; with none, the built-in models."""
    from ortrt.validation.run import validate

    for model in models:
        _refuse_empty(model=model)
    _refuse_empty(python=python, image=image, inputs=inputs, expected=expected, compare=compare)
    _refuse_empty(reference_python=reference_python, reference_image=reference_image)
    _refuse_empty(reference_model=reference_model, cache_dir=cache_dir)
    _refuse_outside(0, math.inf, rtol=rtol, atol=atol, seed=seed, timeout=timeout)
    _refuse_outside(1, 256, jobs=jobs, concurrency=concurrency)
    another = reference_python or reference_image
    settings = Settings(
        target=target_from(python, image),
        provider=provider,
        reference=reference,
        reference_model=_optional(reference_model),
        reference_target=target_from(reference_python, reference_image) if another else None,
        imports=imports,
        timeout=timeout,
        jobs=jobs,
        fp16=fp16,
        bf16=bf16,
        int8=int8,
        calibration_table=_optional(calibration_table),
        provider_options={name: str(value) for name, value in (provider_options or {}).items()},
        custom_ops=[Path(path) for path in custom_ops],
        plugins=[Path(path) for path in plugins],
        shapes=_tuples(shapes),
        profile=_profile(profile),
        inputs=None if inputs is None else os.fspath(inputs),
        expected=_optional(expected),
        seed=seed,
        rtol=rtol,
        atol=atol,
        metrics=metrics,
        compare=compare,
        require_full=require_full,
        concurrency=concurrency,
        io_binding=io_binding,
        cache=cache,
        cache_dir=_optional(cache_dir),
    )
    return validate(models, settings)


def inspect(
    model: _Path,
    *,
    trt: str | None = None,
    ort: str | None = None,
    expect_inputs: _Shapes | None = None,
    expect_outputs: _Shapes | None = None,
    profile: _Bounds | None = None,
) -> "InspectReport":
    """What TensorRT will make of a model, with no GPU."""
    from ortrt.inspection.run import inspect

    if not isinstance(trt, str | None) or not isinstance(ort, str | None):
        raise _not_a_text()
    return inspect(
        model,
        trt=trt,
        ort=ort,
        expect_inputs=_tuples(expect_inputs),
        expect_outputs=_tuples(expect_outputs),
        profile=_profile(profile),
    )


def explain(log: _Path | BinaryIO) -> "ExplainReport":
    """The root cause in a log: a file's path, or a binary stream."""
    from ortrt.logs.explain import explain

    try:
        return explain(log)
    except OSError as error:
        raise InputError(f"the log can't be read: {error}", fix=["# check the path"]) from error


def _request(versions: _Versions) -> "Request":
    import msgspec

    from ortrt.stack.request import Request

    if unknown := versions.keys() - _Versions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    fields: dict[str, object] = {}
    for name, value in versions.items():
        several = name in ("driver", "sm", "gpu") and isinstance(value, str)
        fields[name.removesuffix("_version")] = [value] if several else value
    keep = [os.fspath(path) for path in versions.get("keep", ())]
    try:
        checked: dict[str, Any] = {
            name: msgspec.convert(value, str | list[str])
            for name, value in fields.items()
            if name != "keep" and value is not None
        }
    except msgspec.ValidationError:
        raise _not_a_text() from None
    return Request(**checked, keep=[*keep])


def _not_a_text() -> InputError:
    return InputError("a version must be a text", fix=['# write "10.10", not 10.10'])


def _refuse_empty(**names: _Path | None) -> None:
    """An unset variable must not pass for the working folder, or for a default."""
    for keyword, name in names.items():
        if name == "":
            raise InputError(f"{keyword} is empty", fix=["# give it a value, or leave it out"])


def _refuse_outside(least: float, most: float, **numbers: float | None) -> None:
    for keyword, number in numbers.items():
        if number is not None and not (math.isfinite(number) and least <= number <= most):
            span = f"from {least} to {most}" if math.isfinite(most) else f"of {least} or more"
            raise InputError(f"{keyword} is {number}", fix=[f"# give a finite number {span}"])


def _optional(path: _Path | None) -> Path | None:
    return None if path is None else Path(path)


def _tuples(shapes: _Shapes | None) -> dict[str, tuple[int, ...]]:
    try:
        given = dict(shapes or {}).items()
        return {name: tuple(map(operator.index, shape)) for name, shape in given}
    except (TypeError, ValueError):
        fix = '# write {"images": (1, 3, 224, 224)}'
        raise InputError(f"{shapes!r} is not names with their sizes", fix=[fix]) from None


def _profile(bounds: _Bounds | None) -> Profile | None:
    low, best, high = {}, {}, {}
    try:
        for name, trio in dict(bounds or {}).items():
            low[name], best[name], high[name] = trio
    except (TypeError, ValueError):
        fix = '# write {"x": ((1, 64), (4, 64), (8, 64))}'
        raise InputError("a profile needs a min, an opt and a max shape", fix=[fix]) from None
    return Profile.of(_tuples(low), _tuples(best), _tuples(high))
