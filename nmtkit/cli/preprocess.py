"""`nmtkit preprocess`."""

import json
import logging
from pathlib import Path
from typing import Any

import click

from nmtkit.cli import options
from nmtkit.config.preparation import CorpusConfig, PictureConfig, TrainingText, VocabularyConfig
from nmtkit.errors import NmtkitError, counted

logger = logging.getLogger(__name__)


@click.command()
@click.option(
    "--trainpref",
    multiple=True,
    required=True,
    help="Training text: PREFIX of PREFIX.LANG[.gz], or a TSV or CSV file. "
    "Repeat it to mix corpora.",
)
@click.option(
    "--weight",
    type=float,
    multiple=True,
    help="One for each --trainpref: how often its pairs are drawn, against the others'.  "
    "[default: 1 each]",
)
@click.option(
    "--validpref",
    multiple=True,
    help="Validation text. Repeat it for valid, valid1 and so on; the first chooses the best "
    "checkpoint.  [default: held out from training]",
)
@click.option("--testpref", multiple=True, help="Test text. Repeat it for test, test1 and so on.")
@options.settings("corpus", CorpusConfig)
@click.option(
    "--destdir", type=options.PATH, default="data-bin", show_default=True, help="Folder to write."
)
@click.option(
    "--bpe",
    type=options.PATH,
    help="A file from train-bpe, or a translation model to fine-tune.  [default: learn one]",
)
@options.settings("vocabulary", VocabularyConfig)
@options.encoding
@options.settings("runtime", PictureConfig)
@click.option("--json", "as_json", is_flag=True, help="Print a report as JSON.")
def preprocess(
    trainpref: tuple[str, ...],
    weight: tuple[float, ...],
    validpref: tuple[str, ...],
    testpref: tuple[str, ...],
    destdir: Path,
    bpe: Path | None,
    runtime: PictureConfig,
    as_json: bool,
    **job: Any,
) -> None:
    """Turn parallel text into a data folder for training.

    Empty, over-long and mismatched training pairs are dropped. Validation and test text is
    never filtered.
    """
    if (runtime.image_network or runtime.reuse_images) and not job["corpus"].images:
        raise click.UsageError("--image-network and --reuse-images need --images.")
    valid, test = list(filter(None, validpref)), list(filter(None, testpref))
    if valid and job["corpus"].holdout:
        raise NmtkitError("Give --validpref or --holdout, not both.")

    from nmtkit.data.manifest import describe_split
    from nmtkit.prepare.preprocess import Preprocessor

    job |= {"texts": TrainingText.listed(trainpref, weight), "bpe": _load(bpe) if bpe else None}
    job |= {"valid": valid, "test": test, "runtime": runtime}
    report = Preprocessor(**job).run(destdir)
    pictures = f"{counted(report['pictures'], 'picture')} and " if report["pictures"] else ""
    logger.info(f"Wrote {destdir}, with {pictures}a vocabulary of {report['vocab_size']:,}:")
    width = max(map(len, report["splits"]))
    for name, split in report["splits"].items():
        logger.info(f"  {name:{width}} {describe_split(split)}")
    for corpus in report["corpora"] if report["corpora"][1:] else ():
        pair = " {source_lang}-{target_lang}" if job["corpus"].pairs else ""
        line = "  {share:5.1%} of training will be {name}" + pair + ", at weight {weight:g}"
        logger.info(line.format_map(corpus))
    if as_json:
        click.echo(json.dumps(report, indent=2))


def _load(bpe: Path) -> Any:
    """A SentencePiece file, or the tokenizers of anything that `translate -m` takes."""
    if bpe.is_dir() or not (bpe.exists() or bpe.suffix == ".model"):
        from nmtkit.models.loading import load_model

        return load_model(bpe).tokenizers
    from nmtkit.text.tokenizer import SentencePieceTokenizer

    return SentencePieceTokenizer.from_file(bpe)
