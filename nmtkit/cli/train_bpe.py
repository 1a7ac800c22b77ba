"""`nmtkit train-bpe`."""

import json
import logging
from pathlib import Path

import click

from nmtkit.cli import options
from nmtkit.config.preparation import VocabularyConfig
from nmtkit.config.runtime import ThreadConfig

logger = logging.getLogger(__name__)


@click.command("train-bpe")
@click.argument("files", nargs=-1, required=True, type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, default="bpe.model", show_default=True, help="Model file."
)
@options.settings("vocabulary", VocabularyConfig)
@options.encoding
@options.settings("runtime", ThreadConfig)
@click.option("--json", "as_json", is_flag=True, help="Print a report as JSON.")
def train_bpe(
    files: tuple[Path, ...],
    output: Path,
    vocabulary: VocabularyConfig,
    encoding: str,
    runtime: ThreadConfig,
    as_json: bool,
) -> None:
    """Learn a subword vocabulary from text.

    FILES are plain or compressed, and - is standard input. They share one SentencePiece model.
    """
    from nmtkit.prepare.vocabulary import train_bpe

    report = train_bpe(files, output, vocabulary, encoding, runtime.cores)
    logger.info(f"Wrote {output}: {report['vocab_size']:,} {vocabulary.model_type} pieces.")
    if as_json:
        click.echo(json.dumps(report, indent=2))
