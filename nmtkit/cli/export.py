"""`nmtkit export`."""

import json
from pathlib import Path

import click

from nmtkit.cli import options
from nmtkit.config.translation import ExportConfig


@click.command()
@options.model
@click.option("-o", "--output", type=options.PATH, required=True, help="A new folder to write.")
@click.option("--source", type=options.PATH, help="Compare the two models' translations of this.")
@click.option("-r", "--reference", type=options.PATH, help="Also score both against this.")
@options.settings("config", ExportConfig)
@options.encoding
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def export(
    model: str,
    output: Path,
    source: Path | None,
    reference: Path | None,
    config: ExportConfig,
    encoding: str,
    as_json: bool,
) -> None:
    """Write a model as a small int8 checkpoint, or for CTranslate2.

    \b
    nmtkit export -m checkpoints -o en-de.int8 --source val.en -r val.de
    nmtkit export -m checkpoints -o en-de.ct2 --format ctranslate2
    """
    if reference and not source:
        raise click.UsageError("-r needs --source, the text that it is a translation of.")
    if source and config.format != "nmtkit":
        raise click.UsageError("--source checks nmtkit's own format only. Leave it out.")

    from nmtkit.cli.descriptions import export_lines
    from nmtkit.jobs.export import export_model

    texts = [path for path in (source, reference) if path]
    report = export_model(model, output, config, texts, encoding)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(export_lines(report)))
