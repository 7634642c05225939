"""Provider options, checked before ONNX Runtime answers a bad one by falling back."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from ortrt.finding import InputError
from ortrt.stack.versions import numbers
from ortrt.text import nearest

TABLE = "trt_int8_calibration_table_name"
PLUGINS = "trt_extra_plugin_lib_paths"
CUDA_GRAPH = "trt_cuda_graph_enable"
CUDA_GRAPHS = (CUDA_GRAPH, "enable_cuda_graph")

_BOOLEANS = ["True", "true", "False", "false"]


class TooNew(InputError):
    """An option that another release of ONNX Runtime would take."""


class Option(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    type: Literal["bool", "switch", "int", "choice", "text"]
    choices: list[str] = []
    since: str | None = None


class _Provider(msgspec.Struct, forbid_unknown_fields=True):
    source: str
    options: dict[str, Option]


@functools.cache
def known(provider: str) -> dict[str, Option]:
    data = (Path(__file__).parent / "data/provider_options.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, _Provider])[provider].options


def is_on(options: Mapping[str, str], name: str) -> bool:
    return options.get(name) in ("True", "true", "1")


def check(provider: str, options: Mapping[str, str]) -> None:
    """Raises InputError for a name or a value that no ONNX Runtime takes."""
    for name, value in options.items():
        if name not in known(provider):
            raise _unknown(provider, name, value)
        if wanted := _refusal(known(provider)[name], value):
            raise InputError(
                f"the provider option {name} takes {wanted}, not {value!r}",
                evidence=["ONNX Runtime would drop the provider, and carry on without it"],
                fix=[f"# give {name} {wanted}, here and in the program that serves the model"],
            )


def has(release: str, provider: str, name: str) -> bool:
    return numbers(release) >= numbers(known(provider)[name].since or "")


def check_release(provider: str, options: Mapping[str, str], release: str) -> None:
    """Raises TooNew for an option that ONNX Runtime `release` lacks."""
    for name in options:
        if not has(release, provider, name):
            since = known(provider)[name].since
            raise TooNew(
                f"{name} needs ONNX Runtime {since} or later, and this is {release}",
                fix=["# drop the option, or upgrade", f"ortrt resolve --ort '>={since}' --detect"],
            )


def _refusal(option: Option, value: str) -> str | None:
    """What the option takes, if `value` is not that."""
    if option.type == "int":
        return None if re.fullmatch(r"-?[0-9]{1,19}", value) else "a whole number"
    if option.type == "text":
        return None if value else "a text that is not empty"
    if option.type == "choice":
        return None if value in option.choices else f"one of {', '.join(option.choices)}"
    digits = ["0", "1"] if option.type == "switch" else []
    return None if value in _BOOLEANS + digits else "True or False"


def _unknown(provider: str, name: str, value: str) -> InputError:
    meant = nearest(name, known(provider))
    owners = [other for other in ("tensorrt", "cuda") if name in known(other)]
    if owners:
        fix = f"# leave it out, or test its provider with --provider {owners[0]}"
    elif meant := meant or nearest(name, known("tensorrt")):
        fix = f"# did you mean {meant}={value}?"
    else:
        fix = f"# its options are: {', '.join(known(provider)) or 'none'}"
    return InputError(f"the {provider} provider has no option {name}", fix=[fix])
