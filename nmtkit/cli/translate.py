"""`nmtkit translate`."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import click

from nmtkit.cli import options
from nmtkit.config.translation import FormatConfig, ShardConfig, TranslationConfig

# Seconds to wait for a slow rank. A dead one is noticed at once.
_WEEK = 7 * 24 * 3600


@click.command()
@click.argument("data", type=options.PATH, required=False)
@options.models
@click.option("-i", "--input", "path", type=options.PATH, help="Source text.  [default: stdin]")
@click.option("-o", "--output", type=options.PATH, help="Appears when whole.  [default: stdout]")
@click.option(
    "--gen-subset",
    metavar="SPLIT",
    default="test",
    show_default=True,
    help="The split of DATA to translate: test, valid, test1, valid1 and so on.",
)
@click.option("--glossary", type=options.PATH, help="TSV or CSV of terms and their translations.")
@click.option(
    "--replace-unk",
    metavar="[DICT]",
    is_flag=False,
    flag_value="",
    help="Look up in DICT the source words that replace a word-level model's unknown tokens.",
)
@click.option("--prefix-file", type=options.PATH, help="Text that each translation begins with.")
@click.option("--docs", type=options.PATH, help="Each line's document, for a model with context.")
@options.images
@click.option("--report", type=options.PATH, help="List suspect lines in this TSV file.")
@options.settings("config", TranslationConfig)
@options.settings("layout", FormatConfig)
@options.settings("shard", ShardConfig)
@options.encoding
def translate(
    data: Path | None,
    models: tuple[str, ...],
    path: Path | None,
    output: Path | None,
    gen_subset: str,
    glossary: Path | None,
    replace_unk: str | None,
    prefix_file: Path | None,
    docs: Path | None,
    images: Path | None,
    report: Path | None,
    config: TranslationConfig,
    layout: FormatConfig,
    shard: ShardConfig,
    encoding: str,
) -> None:
    """Translate text, one line out for each line in, or a split of the data folder DATA.

    \b
    nmtkit translate < test.en > hyp.de
    nmtkit translate -m google-t5/t5-small -t de -i big.en.gz -o big.de
    """
    if data and (path or data.is_file()):
        raise click.UsageError("DATA is a folder from `nmtkit preprocess`. Give text to -i.")

    options.collect_garbage_seldom()
    from nmtkit.data.manifest import DataFolder
    from nmtkit.distributed import joined
    from nmtkit.files import refuse_overwriting
    from nmtkit.jobs.job import Job
    from nmtkit.jobs.source import Source, corpus_with, picture_list, refuse_other_data
    from nmtkit.models.loading import load_model
    from nmtkit.text.glossary import Dictionary, Glossary
    from nmtkit.translate.segments import languages_of
    from nmtkit.translate.translator import Translator

    folder, texts = DataFolder.open(data, [gen_subset]) if data else None, {}
    if folder:
        corpus = corpus_with(gen_subset, folder, config.source_lang, config.target_lang)
        texts = corpus.splits[gen_subset].text_paths
        path, docs = texts["source"], docs or texts.get("documents")
    dictionary = Path(replace_unk) if replace_unk else None
    refuse_overwriting([path, glossary, dictionary, prefix_file, docs, images], [output, report])
    checkpoints = [load_model(each, config.source_lang, config.target_lang) for each in models]
    languages = languages_of(checkpoints[0], config)
    terms = Glossary.from_file(glossary, encoding, languages) if glossary else None
    words = Dictionary.from_file(dictionary, encoding, languages) if dictionary else None
    on_cpu = config.precision == "int8" and config.device == "auto"
    process_group = joined(
        replace(config, device="cpu") if on_cpu else config, _WEEK, torchrun_only=True
    )
    ranks = click.get_current_context().with_resource(process_group)
    config = replace(config, device="auto" if on_cpu else ranks.device, threads=ranks.threads)
    stored = folder.pictures if folder and not images else None
    translator = Translator(
        checkpoints, glossary=terms, replace_unk=words, stored=stored, **asdict(config)
    )
    images = picture_list(translator.checkpoints[0], images, folder, texts.get("pictures"))
    if folder:
        refuse_other_data(folder.path, corpus.languages, translator.pipeline)
    if translator.pipeline.pictures:
        from nmtkit.vision.files import refuse_pictures

        refuse_pictures([images or path], [output, report])
    if docs and not (data or translator.pipeline.directions.context or config.context == 0):
        logging.getLogger(__name__).info("This model reads no context, so --docs changes nothing.")

    files = {"prefixes": prefix_file, "documents": docs, "images": images}
    beside = {name: each for name, each in files.items() if each}
    source = Source(path, beside, encoding, layout, translator.pipeline, texts.values())
    Job(translator, source, output, report, shard, ranks).run()
