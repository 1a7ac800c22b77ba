"""`nmtkit align-viz`."""

from pathlib import Path

import click

from nmtkit.cli import options
from nmtkit.config.attention import AttentionConfig
from nmtkit.errors import NmtkitError

PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@click.command()
@options.model
@click.option("-i", "--source", type=options.PATH, help="Source text.  [default: stdin]")
@click.option("--target", type=options.PATH, help="Its translation.  [default: the model's own]")
@click.option("-o", "--output", type=options.PATH, help="Write an HTML page instead.")
@options.settings("config", AttentionConfig)
@options.encoding
def align_viz(
    model: str,
    source: Path | None,
    target: Path | None,
    output: Path | None,
    config: AttentionConfig,
    encoding: str,
) -> None:
    """Show where in the source each word of a translation looked.

    \b
    echo "The child has found a key." | nmtkit align-viz
    nmtkit align-viz --source test.en --target hyp.de -o attention.html
    """
    if output and output.suffix.lower() in PICTURE_SUFFIXES:
        raise NmtkitError(f"-o writes an HTML page. Name it {output.with_suffix('.html')}.")

    from nmtkit.files import refuse_overwriting
    from nmtkit.reports.attention import show_attention
    from nmtkit.text.lines import read_parallel

    refuse_overwriting([source, target], [output])
    rows = list(read_parallel([source, target] if target else [source], encoding))
    sources = [row[0] for row in rows]
    show_attention(model, sources, [row[1] for row in rows] if target else None, output, config)
