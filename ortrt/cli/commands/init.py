import click

from ortrt.cli.flags import Strict
from ortrt.cli.output import finish, json_option


@click.command("init", cls=Strict)
@click.argument("folder", default=".", type=click.Path())
@json_option
def command(folder: str, as_json: bool) -> None:
    """Write a first ortrt.toml from the models in FOLDER."""
    from ortrt.gate.init import init
    from ortrt.report.gate_init import lines
    from ortrt.report.progress import progress

    with progress() as update:
        report = init(folder, update)
    finish(report, as_json, lines(report))
