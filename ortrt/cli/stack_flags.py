"""The flags that name the parts of a stack."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ortrt.cli.flags import Command

if TYPE_CHECKING:
    from ortrt.stack.request import Request


_OPTIONS = [
    click.option("--ort", metavar="V", help="ONNX Runtime: 1.22, 1.22.0 or '>=1.22'."),
    click.option("--trt", metavar="V", help="TensorRT: 10.9 or 10.9.0.34."),
    click.option("--cuda", metavar="V", help="The CUDA toolkit: 12, 12.8 or cu128."),
    click.option("--cudnn", metavar="V", help="cuDNN."),
    click.option("--cublas", metavar="V", help="cuBLAS."),
    click.option("--python-version", "python", metavar="V", help="Python: 3.12."),
    click.option("--driver", metavar="V", multiple=True, help="NVIDIA's driver. Repeatable."),
    click.option("--sm", metavar="V", multiple=True, help="Compute capability: 8.6. Repeatable."),
    click.option("--gpu", metavar="NAME", multiple=True, help="A GPU by name: A10. Repeatable."),
    click.option("--detect", is_flag=True, help="Add this machine's driver and GPUs."),
    click.option(
        "--build",
        type=click.Choice(["wheel", "source"]),
        help="ONNX Runtime as the published wheel, or built from source.",
    ),
    click.option(
        "--with",
        "packages",
        metavar="REQUIREMENT",
        multiple=True,
        help="A package in the same environment: torch==2.8.0. Repeatable.",
    ),
    click.option(
        "--keep", metavar="FILE", multiple=True, help="A file of such packages. Repeatable."
    ),
]

platform_option = click.option(
    "--platform",
    metavar="NAME",
    help="linux-x86_64 (the default), linux-aarch64, windows-x86_64, or such as jetpack-6.2.",
)


def stack_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def uncollected() -> Iterator[None]:
    """For a command that only loads the matrix and answers, and keeps nearly all that it makes.

    Searching that for garbage, on the way and again at exit, takes a fifth of its time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def request_from(flags: Mapping[str, Any], platform: str | None = None) -> Request:
    """The request that the flags of `stack_options` make. Other keys are passed over."""
    from ortrt.stack.records import LINUX
    from ortrt.stack.request import Request

    fields = {name: flags[name] for name in Request.__struct_fields__ if name in flags}
    fields = {k: list(v) if isinstance(v, tuple) else v for k, v in fields.items()}
    if flags.get("detect"):
        driver, sms = _detect()
        fields |= {"driver": [*fields["driver"], driver], "sm": [*fields["sm"], *sms]}
    fields["platform"] = platform or LINUX
    return Request(**fields)


def _detect() -> tuple[str, list[str]]:
    from ortrt.host import gpu

    fix = [
        "# name the target machine's with --driver and --sm; there, this prints them",
        "nvidia-smi --query-gpu=driver_version,compute_cap --format=csv",
    ]
    return gpu.require("--detect found no NVIDIA GPU on this machine", fix)
