"""What the flags of several commands have in common."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


class Named(click.Path):
    """A variable that CI left unset gives an empty argument, which must not pass for a default."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("it is empty.", param, ctx)
        return super().convert(value, param, ctx)


class Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def refuse_empty(flags: Mapping[str, Any]) -> None:
    """As `Named` does, for every flag."""
    for name in (name for name, value in flags.items() if value == ""):
        raise click.UsageError(f"--{name.replace('_', '-')} is empty.")
