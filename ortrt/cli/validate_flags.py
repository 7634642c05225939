"""The flags that say how a model is validated. reduce, fix and bisect take them too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ortrt.cli.flags import Command, Number
from ortrt.cli.shape_flags import profile_from, profile_options

if TYPE_CHECKING:
    from ortrt.validation.settings import Settings

_PATH = click.Path(path_type=Path)
_PROVIDER = click.Choice(["tensorrt", "cuda", "cpu"], case_sensitive=False)


def _flag(*names: str, text: str, **more: Any) -> Callable[[Command], Command]:
    return click.option(*names, help=text, **more)


_TARGET: list[Any] = [
    _flag("--python", metavar="EXE", text="The interpreter or environment to examine."),
    _flag("--image", metavar="NAME", text="Run inside this Docker image."),
]
_FLAGS: list[Any] = [
    _flag("--provider", type=_PROVIDER, text="The provider to test.  [default: tensorrt]"),
    _flag(
        "--reference",
        type=_PROVIDER,
        text="What to compare with.  [default: cuda for tensorrt, else cpu]",
    ),
    _flag(
        "--import",
        "imports",
        multiple=True,
        metavar="MODULE",
        text="Import this first, as your program does.",
    ),
    _flag(
        "--timeout",
        type=Number(0, min_open=True),
        metavar="S",
        text="For each build and each run.  [default: 1800]",
    ),
    _flag(
        "--jobs",
        "-j",
        type=click.IntRange(1, 256),
        metavar="N",
        text="Work in parallel, spread over the GPUs.",
    ),
    _flag("--fp16", is_flag=True, text="Let TensorRT use fp16."),
    _flag("--bf16", is_flag=True, text="Let TensorRT use bf16."),
    _flag("--int8", is_flag=True, text="Let TensorRT use int8."),
    _flag("--calibration-table", type=_PATH, metavar="FILE", text="The scales for --int8."),
    _flag(
        "--provider-option",
        "provider_options",
        multiple=True,
        metavar="KEY=VALUE",
        text="An option of the tested provider.",
    ),
    _flag(
        "--custom-ops", multiple=True, type=_PATH, metavar="LIB", text="A custom-operator library."
    ),
    _flag(
        "--plugin",
        "plugins",
        multiple=True,
        type=_PATH,
        metavar="LIB",
        text="A TensorRT plugin library.",
    ),
    _flag(
        "--triton-config",
        type=_PATH,
        metavar="FILE",
        text="Take shapes and options from a Triton config.pbtxt.",
    ),
    _flag(
        "--shape",
        "--shapes",
        "shapes",
        multiple=True,
        metavar="NAME:1x3,...",
        text="Run at these shapes.",
    ),
    profile_options,
    _flag(
        "--inputs",
        metavar="SOURCE",
        text="An .npz, a test_data_set, a folder of them, or loader.py:function.",
    ),
    _flag("--seed", type=click.IntRange(0), metavar="N", text="For generated inputs."),
    _flag("--expected", type=_PATH, text="Compare with these outputs."),
    _flag("--reference-model", type=_PATH, metavar="FILE", text="Compare with another model."),
    _flag("--reference-python", metavar="EXE", text="Compare with another environment."),
    _flag("--reference-image", metavar="NAME", text="Compare with a Docker image."),
    _flag("--save-outputs", type=_PATH, text="Write what --expected reads: an .npz, or a folder."),
    _flag("--rtol", type=Number(0), metavar="X", text="The relative tolerance."),
    _flag("--atol", type=Number(0), metavar="X", text="The absolute tolerance."),
    _flag(
        "--metric",
        "metrics",
        multiple=True,
        metavar="[OUTPUT=]NAME[:...]",
        text="elementwise, cosine, snr, quantile, topk, boxes or skip.",
    ),
    _flag("--compare", metavar="FILE.py:FUNCTION", text="Let your own measure decide."),
    _flag("--require-full", is_flag=True, text="Fail if another provider runs any node."),
    _flag(
        "--concurrency",
        type=click.IntRange(1, 256),
        metavar="N",
        text="Also run N threads on one session.",
    ),
    _flag("--io-binding", is_flag=True, text="Run on reused device buffers."),
    _flag(
        "--cache-dir",
        type=_PATH,
        envvar="ORTRT_CACHE_DIR",
        metavar="DIR",
        text="Where engines are kept.",
    ),
    _flag("--cache-gb", type=Number(0), metavar="X", text="The cache's size limit.  [default: 20]"),
    _flag("--no-cache", is_flag=True, text="Build afresh, and keep nothing."),
]


def model_options(command: Command) -> Command:
    """All but --python and --image."""
    for option in reversed(_FLAGS):
        command = option(command)
    return command


def validate_options(command: Command) -> Command:
    command = model_options(command)
    for option in reversed(_TARGET):
        command = option(command)
    return command


def settings_from(flags: Mapping[str, Any]) -> Settings:
    from dataclasses import fields

    from ortrt.model.shapes import parse_shapes
    from ortrt.validation.settings import Settings
    from ortrt.worker.named import target_from

    names = {field.name for field in fields(Settings)}
    given = {name: value for name, value in flags.items() if name in names and value is not None}
    other = flags["reference_python"], flags["reference_image"]
    given |= {
        "target": target_from(flags.get("python"), flags.get("image")),
        "reference_target": target_from(*other) if any(other) else None,
        "provider_options": dict(map(_pair, flags["provider_options"])),
        "shapes": parse_shapes(flags["shapes"], "--shape"),
        "profile": profile_from(flags),
        "cache": not flags["no_cache"],
    }
    return Settings(**given)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE.", param_hint="--provider-option")
    return key.strip(), value.strip()
