"""`nmtkit ratings`."""

import json
from pathlib import Path

import click

from nmtkit.cli import options
from nmtkit.cli.score import system_names
from nmtkit.config.scoring import SheetConfig

key_file = click.option(
    "--key",
    type=options.PATH,
    default="ratings-key.json",
    show_default=True,
    help="Says which system made which row. Raters must not see it.",
)


@click.group()
def ratings() -> None:
    """Have people rate translations, blind, in a spreadsheet.

    \b
    nmtkit ratings export old.de new.de --source test.en -o sheet.xlsx
    nmtkit ratings read first-rater.xlsx second-rater.csv
    """


@ratings.command()
@click.argument("systems", type=options.PATH, nargs=-1, required=True)
@click.option("--source", type=options.PATH, help="The source, to show beside each translation.")
@click.option("-r", "--reference", type=options.PATH, help="A reference, to show there too.")
@click.option("--docs", type=options.PATH, help="Each line's document, which is then kept whole.")
@system_names
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default="ratings.xlsx",
    show_default=True,
    help="The sheet: .xlsx, .csv or .tsv.",
)
@key_file
@options.settings("config", SheetConfig)
@options.encoding
def export(
    systems: tuple[Path, ...],
    source: Path | None,
    reference: Path | None,
    docs: Path | None,
    names: tuple[str, ...],
    output: Path,
    key: Path,
    config: SheetConfig,
    encoding: str,
) -> None:
    """Write the SYSTEMS' translations into a shuffled sheet that does not name them."""
    if not (source or reference):
        raise click.UsageError("Raters need something to compare with. Give --source, -r or both.")

    from nmtkit.evaluate.inputs import read_texts
    from nmtkit.evaluate.sheets import export_sheet
    from nmtkit.files import refuse_overwriting

    refuse_overwriting([*systems, reference, source, docs], [output, key])
    texts = read_texts(systems, names, [reference] if reference else [], source, docs, encoding)
    export_sheet(texts, config, output, key)


@ratings.command()
@click.argument("sheets", type=options.PATH, nargs=-1, required=True)
@key_file
@click.option("-o", "--output", type=options.PATH, help="Write to this, not stdout.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def read(sheets: tuple[Path, ...], key: Path, output: Path | None, as_json: bool) -> None:
    """Sum up filled SHEETS, one from each rater."""
    from nmtkit.evaluate.ratings import rating_tables, summarize_ratings
    from nmtkit.evaluate.sheets import SheetKey, read_sheets
    from nmtkit.files import refuse_overwriting
    from nmtkit.text.lines import open_output

    refuse_overwriting([*sheets, key], [output])
    loaded = SheetKey.load(key)
    summary = summarize_ratings(read_sheets(sheets, loaded), loaded)
    with open_output(output) as stream:
        parts = [json.dumps(summary, indent=2)] if as_json else rating_tables(summary)
        print(*parts, sep="\n\n", file=stream)
