"""`nmtkit align-viz`."""

import json
import logging
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmtkit.cli import options
from nmtkit.config.scoring import FIGURE_FORMATS, AttentionConfig
from nmtkit.errors import NmtkitError

if TYPE_CHECKING:
    from nmtkit.align.inputs import Line
    from nmtkit.align.models import AlignmentModels
    from nmtkit.text.links import LinkScore

FIGURE_LINES = 50


@click.command()
@options.model
@click.option("--reverse-model", metavar="MODEL", help="One from target to source, to symmetrize.")
@click.option("-i", "--source", type=options.PATH, help="Source text.  [default: stdin]")
@click.option("--target", type=options.PATH, help="Its translation.  [default: the model's own]")
@click.option("--gold", type=options.PATH, help="Links to score against and to overlay.")
@options.images
@click.option("-o", "--output", type=options.PATH, help="File to write.  [default: stdout]")
@click.option("--json", "as_json", is_flag=True, help="Print only the --gold scores, as JSON.")
@options.settings("config", AttentionConfig)
@options.encoding
def align_viz(
    model: str,
    reverse_model: str | None,
    source: Path | None,
    target: Path | None,
    gold: Path | None,
    images: Path | None,
    output: Path | None,
    as_json: bool,
    config: AttentionConfig,
    encoding: str,
) -> None:
    """Show which source words each word of a translation comes from, or where on a photo.

    \b
    echo "The child has found a key." | nmtkit align-viz
    nmtkit align-viz --source test.en --target hyp.de -o attention.html
    nmtkit align-viz --source test.en --lines 7 -o line7.svg
    nmtkit align-viz -m en-de --reverse-model de-en -i a.en --target a.de --format pharaoh
    nmtkit align-viz -m captioner --source photos.txt -o attention.html
    """
    from nmtkit.files import refuse_overwriting
    from nmtkit.text.lines import input_name, is_standard_stream, open_output

    to_file = not is_standard_stream(output)
    kind = config.format_for(output)
    if gold and not target:
        raise NmtkitError("--gold has links to a given translation. Add it with --target.")
    if as_json and not gold:
        raise NmtkitError("--json prints scores against --gold. For links, use --format pharaoh.")
    if config.subwords and (kind == "pharaoh" or (gold and kind != "html")):
        raise NmtkitError("Pharaoh and gold links are between whole words. Leave out --subwords.")
    if kind in FIGURE_FORMATS and not to_file:
        raise NmtkitError(f"A picture needs a file. Add -o FILE.{kind}.")
    refuse_overwriting([source, target, gold, images], [output])

    from nmtkit.align.inputs import InputFiles, read_input
    from nmtkit.align.models import AlignmentModels

    models = AlignmentModels(model, reverse_model, config, translates=not target)
    files = InputFiles(source, target, gold, images, encoding, models.checkpoint.captions)
    lines = read_input(files, config, output)
    words_only = bool(gold or reverse_model) or kind not in ("html", *FIGURE_FORMATS)
    on_photos = models.shows_photos(bool(images), words_only)
    photos = input_name(files.picture_list) if on_photos else None
    names_json = output and not config.format and output.suffix.lower() == ".json"
    only_scores = as_json and (names_json or not to_file)
    score = _show(models, lines, output, None if only_scores else kind, photos)
    if as_json:
        with open_output(output if only_scores else None) as stream:
            print(json.dumps(score.summary()), file=stream)
    if to_file:
        logging.getLogger(__name__).info(f"Wrote {output}.")
    if gold and not as_json:
        # Where stdout has links or a page, it stays fit for the next program.
        click.echo(f"All lines: {score}", err=kind != "terminal" and not to_file)


def _show(
    models: "AlignmentModels",
    lines: "Iterable[Line]",
    output: Path | None,
    kind: str | None,
    photos: str | None,
) -> "LinkScore":
    """Write the output in the format `kind`. `photos` names any list of photos to draw on."""
    from nmtkit.align.links import link_lines
    from nmtkit.text.lines import open_output
    from nmtkit.text.links import LinkScore

    if kind in (None, "pharaoh"):
        with open_output(output) if kind else nullcontext() as stream:
            return link_lines(models, lines, stream)

    from nmtkit.align import page, terminal
    from nmtkit.align.heat_map import heat_maps, photo_attention

    lines, score = [line for line in lines if not line.is_blank], LinkScore()
    if output and kind in FIGURE_FORMATS:
        from nmtkit.align import figure

        _check_count(len(lines), output)
        if photos:
            figure.save_photos(list(photo_attention(models, lines, photos)), output, kind)
        else:
            figure.save_heat_maps(list(heat_maps(models, lines, score)), output, kind)
        return score
    with open_output(output) as stream:
        if photos:
            page.write_photos(photo_attention(models, lines, photos), models.names[0], stream)
        elif kind == "html":
            page.write_heat_maps(models, lines, score, stream)
        else:
            terminal.print_heat_maps(heat_maps(models, lines, score), stream)
    return score


def _check_count(count: int, output: Path) -> None:
    if not count:
        raise NmtkitError("The input has no sentences to draw.")
    if count > FIGURE_LINES:
        raise NmtkitError(
            f"A picture holds up to {FIGURE_LINES} lines, and the input has {count:,}. "
            f"Choose some, as with --lines 1-3, or write {output.with_suffix('.html')}."
        )
