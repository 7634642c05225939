"""What holds for the flags of every command."""

import click
import pytest

from ortrt.cli.main import cli


def commands(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from commands(command)
        else:
            yield pytest.param(command, id=name)


@pytest.mark.parametrize("command", [*commands(cli)])
def test_an_empty_value_never_passes_for_a_default(command):
    valued = [p for p in command.params if isinstance(p, click.Option) and not p.is_flag]
    cases = [[option.opts[0], ""] for option in valued]
    cases += [[""] for p in command.params if p.name != "words" and isinstance(p, click.Argument)]
    assert cases
    for arguments in cases:
        with pytest.raises(click.BadParameter, match="it is empty"):
            command.make_context("ortrt", arguments)


def test_the_command_that_is_run_may_have_empty_arguments():
    context = cli.get_command(None, "run").make_context("ortrt", ["echo", ""])
    assert context.params["words"] == ("echo", "")
