"""The flags that write a report to files, and the one that splits a run into shards."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ortrt.cli.flags import Command
from ortrt.cli.output import finish

if TYPE_CHECKING:
    from ortrt.gate.results import CiReport


# What each file holds, and a pattern for the start of one that ortrt wrote earlier.
_FILES = {
    "junit": ("JUnit XML", b'<testsuites name="ortrt"'),
    "html": ("one self-contained HTML page", b'<meta name="generator" content="ortrt'),
    "save": ("the JSON", rb'\A\s*\{\s*"schema_version":\s*\d+,\s*"findings":'),
}


def file_options(*names: str) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for name in reversed(names):
            path = click.Path(dir_okay=False, path_type=Path)
            text = f"Also write {_FILES[name][0]}."
            command = click.option(f"--{name}", type=path, metavar="FILE", help=text)(command)
        return command

    return add


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    form = re.fullmatch(r"\s*([0-9]{1,5})\s*/\s*([0-9]{1,5})\s*", text)
    if not form or not 1 <= int(form[1]) <= int(form[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 1/4.")
    return int(form[1]), int(form[2])


shard_option = click.option(
    "--shard", metavar="I/N", callback=_shard, help="Take every N-th model, from the I-th."
)
github_option = click.option(
    "--github/--no-github",
    envvar="GITHUB_ACTIONS",
    help="Write annotations and a step summary.  [default: on in GitHub Actions]",
)


def claim_files(
    flags: Mapping[str, Any], read: Iterable[str | Path | None] = ()
) -> dict[str, Path]:
    """The files to write. Refuses now, and not after a long run, what can't or mustn't be."""
    files: dict[str, Path] = {name: flags[name] for name in _FILES if flags.get(name)}
    taken = {os.path.realpath(path) for path in read if path}
    for name, path in files.items():
        if os.path.realpath(path) in taken:
            raise click.UsageError(f"--{name} {path}: this command uses that file already")
        taken.add(os.path.realpath(path))
        if path.is_file():
            with open(path, "rb") as file:
                head = file.read(400)
            if head and not re.search(_FILES[name][1], head):
                raise click.UsageError(f"--{name} {path} would overwrite a file of another kind")
    for name, path in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise click.UsageError(f"--{name} {path} can't be written")
    return files


def write_files(report: CiReport, files: Mapping[str, Path]) -> None:
    from ortrt.gate.stored import encode
    from ortrt.report.html import html
    from ortrt.report.junit import junit

    renderers = {"junit": junit, "html": html, "save": encode}
    for name, path in files.items():
        try:
            path.write_text(renderers[name](report), encoding="utf-8")
        except OSError as error:  # that of a full disk names no file
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def deliver(report: CiReport, files: Mapping[str, Path], flags: Mapping[str, Any]) -> NoReturn:
    """Write the files and GitHub's outputs, then end as every command does."""
    from ortrt.report import github
    from ortrt.report.gate import lines

    write_files(report, files)
    text = lines(report)
    if flags["github"]:
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with open(summary, "a", encoding="utf-8") as file:
                    file.write(github.summary(report))
            except OSError as error:  # as in a container that got the variable and not the file
                click.echo(f"ortrt: the step summary was not written: {error}", err=True)
        # The runner reads both streams, and JSON has standard output to itself.
        for line in github.annotations(report):
            click.echo(line, err=flags["as_json"])
        text = github.inert(text)
    finish(report, flags["as_json"], text)
