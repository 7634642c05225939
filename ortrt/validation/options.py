"""From settings to the providers and options that a session is created with."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortrt.finding import InputError, Kind
from ortrt.model.shapes import PROFILE_OPTIONS, Profile, parse_shapes
from ortrt.stack import options as known
from ortrt.validation.settings import Provider, Settings

NAMES: dict[Provider, str] = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
TITLES: dict[str, str] = {"tensorrt": "TensorRT", "cuda": "CUDA", "cpu": "CPU"}
PRECISIONS = ("int8", "bf16", "fp16")
"""The coarsest first."""


def checked(settings: Settings) -> Settings:
    """`settings` with what the provider options imply moved to its own fields.

    Raises InputError for whatever can be refused before a model is read.
    """
    for provider in {settings.provider, settings.reference_provider} - NAMES.keys():
        raise InputError(f"there is no provider {provider!r}", fix=[f"# use {', '.join(NAMES)}"])
    options = {**_from_triton(settings), **settings.provider_options}
    known.check(settings.provider, options)
    flags: dict[str, Any] = {}
    for name in PRECISIONS:
        option = f"trt_{name}_enable"
        if getattr(settings, name) and option in options and not known.is_on(options, option):
            raise InputError(f"--{name} contradicts {option}={options[option]}", fix=["# drop one"])
        flags[name] = getattr(settings, name) or known.is_on(options, option)
        options.pop(option, None)
    texts = {name: [options.pop(name)] for name in PROFILE_OPTIONS.values() if name in options}
    profile = Profile.of(*(parse_shapes(texts.get(n, []), n) for n in PROFILE_OPTIONS.values()))
    if profile and settings.profile:
        raise InputError("the profile is given as flags and as options", fix=["# drop one"])
    plugins = filter(None, options.pop(known.PLUGINS, "").split(";"))
    settings = replace(
        settings,
        provider_options=options,
        profile=profile or settings.profile,
        plugins=[*settings.plugins, *map(Path, plugins)],
        **flags,
    )
    _check_combinations(settings)
    return settings


def _from_triton(settings: Settings) -> dict[str, str]:
    """The configuration's options, but for those that a flag replaces."""
    config = settings.served
    if not config or settings.provider != "tensorrt":
        return {}
    replaced = list(PROFILE_OPTIONS.values()) if settings.profile else []
    replaced += [known.PLUGINS] if settings.plugins else []
    return {name: value for name, value in config.own_options.items() if name not in replaced}


def _check_combinations(settings: Settings) -> None:
    another = settings.reference_target or settings.reference_model
    if settings.reference == "tensorrt" and not another:
        raise InputError(
            "TensorRT can't be its own reference",
            fix=["# add --reference-python, --reference-image or --reference-model"],
        )
    if settings.expected and another:
        raise InputError("--expected and another reference were both given", fix=["# drop one"])
    if settings.calibration_table and not settings.int8:
        raise InputError("--calibration-table has no effect without --int8", fix=["# add --int8"])
    if settings.shapes and (settings.inputs or settings.expected):
        raise InputError("--shape has no effect on given samples", fix=["# drop it"])
    if settings.compare and (settings.metrics or settings.rtol or settings.atol):
        raise InputError("--compare decides alone, with no metric or tolerance", fix=["# drop one"])
    files = [*settings.custom_ops, *settings.plugins, settings.calibration_table]
    for path in filter(None, files):
        if not path.is_file():
            raise InputError(f"{path} is not a file", fix=["# check the path"])


def tested_options(settings: Settings) -> dict[str, str]:
    options = dict(settings.provider_options)
    if settings.provider != "tensorrt":
        return options
    options |= {f"trt_{name}_enable": "True" for name in PRECISIONS if getattr(settings, name)}
    if table := settings.calibration_table:
        options[known.TABLE] = os.path.abspath(table)
        options.setdefault("trt_int8_use_native_calibration_table", str(_is_native(table)))
    return options | _profile_options(settings.profile)


def reference_options(settings: Settings) -> dict[str, str]:
    """Another stack serves as the tested one does. Any other reference runs plainly."""
    provider = settings.reference_provider
    if settings.reference_target and provider == settings.provider:
        options = tested_options(settings)
        return {name: value for name, value in options.items() if "_cache" not in name}
    options = _profile_options(settings.profile) if provider == "tensorrt" else {}
    if provider != "cpu" and "device_id" in settings.provider_options:
        options["device_id"] = settings.provider_options["device_id"]
    return options


def provider_list(
    provider: Provider, options: Mapping[str, str], device: int
) -> list[tuple[str, dict[str, str]]]:
    """`provider` with `options`, then those that take the nodes that it leaves."""
    order = list(NAMES)
    chain = [
        (NAMES[each], {"device_id": str(device)}) for each in order[order.index(provider) : -1]
    ]
    if chain:
        chain[0][1].update(options)
    return [*chain, (NAMES["cpu"], {})]


def _profile_options(profile: Profile | None) -> dict[str, str]:
    for name in profile.opt if profile else ():
        if ":" in name or "," in name:
            raise InputError(
                f"ONNX Runtime can't take a profile for {name}: it cuts names at : and ,",
                kind=Kind.PROFILE_ERROR,
                fix=["# rename the input in the model, or give --shape in place of the profile"],
            )
    return profile.options if profile else {}


def _is_native(table: Path) -> bool:
    """TensorRT's own tables are text with this header; ONNX Runtime's are flatbuffers."""
    with open(table, "rb") as file:
        return file.read(4) == b"TRT-"
