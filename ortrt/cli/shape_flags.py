"""The flags for shapes and profiles, in ortrt's, ONNX Runtime's and trtexec's spelling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ortrt.cli.flags import Command

if TYPE_CHECKING:
    from ortrt.model.shapes import Profile

_BOUNDS = {"min": "smallest", "opt": "commonest", "max": "largest"}


def profile_options(command: Command) -> Command:
    """Adds the parameters min_shapes, opt_shapes and max_shapes."""
    for bound, word in reversed(_BOUNDS.items()):
        command = click.option(
            f"--{bound}-shapes",
            f"--{bound}Shapes",
            f"--trt_profile_{bound}_shapes",
            f"{bound}_shapes",
            multiple=True,
            metavar="NAME:1x3,...",
            help=f"The profile's {word} shapes.",
        )(command)
    return command


def profile_from(flags: Mapping[str, Any]) -> Profile | None:
    from ortrt.model.shapes import Profile, parse_shapes

    return Profile.of(*(parse_shapes(flags[f"{b}_shapes"], f"--{b}-shapes") for b in _BOUNDS))
