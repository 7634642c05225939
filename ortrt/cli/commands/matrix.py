from typing import Any

import click

from ortrt.cli.flags import Strict
from ortrt.cli.output import finish, json_option
from ortrt.cli.stack_flags import platform_option, request_from, stack_options, uncollected


@click.command("matrix", cls=Strict)
@stack_options
@platform_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "github"]),
    default="text",
    help="github is a job matrix for GitHub Actions, as one line of JSON.",
)
@json_option
@uncollected()
def command(platform: str | None, form: str, as_json: bool, **flags: Any) -> None:
    """List each ONNX Runtime release with a stack that works. The version flags filter it."""
    from ortrt.report import matrix
    from ortrt.report.terminal import finding_lines, show
    from ortrt.stack.table import table

    report = table(request_from(flags, platform))
    forms = {
        "text": matrix.text_lines,
        "markdown": matrix.markdown_lines,
        "github": matrix.github_lines,
    }
    if not as_json:
        show(finding_lines(report.findings), err=True)
    finish(report, as_json, forms[form](report.rows))
