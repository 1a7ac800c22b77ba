"""`nmtkit score`."""

import logging
import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import click
from click.core import ParameterSource

from nmtkit.cli import options
from nmtkit.config.schema import Settings
from nmtkit.config.scoring import (
    DEFAULT_METRICS,
    FIGURE_FORMATS,
    METRICS,
    AnalysisConfig,
    ForcedConfig,
)


@dataclass(frozen=True, kw_only=True)
class ScoreCommandConfig(AnalysisConfig, ForcedConfig):
    """The options of scoring by references and by a model, which share -t and --threads."""


class ScoreCommand(click.Command):
    """Reads `--metrics bleu chrf`, as sacreBLEU spells it, as `--metrics bleu,chrf`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] == ["--metrics"] and word.lower() in METRICS:
                joined[-1] += f",{word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def split_metrics(_: click.Context, parameter: click.Parameter, lists: list[str]) -> list[str]:
    choice = click.Choice(METRICS, case_sensitive=False)
    names = (choice(name.strip(), parameter) for name in ",".join(lists).split(","))
    return list(dict.fromkeys(map(str, names)))


system_names = click.option(
    "--name", "names", multiple=True, help="What to call a system; once for each, in order."
)


@click.command(cls=ScoreCommand)
@click.argument("systems", type=options.PATH, nargs=-1)
@click.option(
    "-r",
    "--reference",
    "references",
    type=options.PATH,
    multiple=True,
    help="Reference translations; repeat for several.",
)
@click.option("-i", "--input", "hypotheses", type=options.PATH, help="Read this, not stdin.")
@click.option("-o", "--output", type=options.PATH, help="Write to this, not stdout.")
@click.option("--source", type=options.PATH, help="The text that was translated.")
@system_names
@click.option(
    "--docs",
    type=options.PATH,
    help="Each line's document: scores by document, or a model's context.",
)
@options.images
@click.option(
    "--contrastive", type=options.PATH, help="JSON of right and wrong translations for -m to rank."
)
@click.option(
    "--metrics",
    metavar="NAMES",
    multiple=True,
    default=DEFAULT_METRICS,
    show_default=True,
    callback=split_metrics,
    help=f"Any of {', '.join(METRICS)}.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--plot", type=options.PATH, help="Draw --by-length in this PNG, SVG or PDF file.")
@click.option("--html", type=options.PATH, help="Write a report with charts and all sentences.")
@options.model
@options.settings("config", ScoreCommandConfig)
@options.encoding
def score(
    systems: tuple[Path, ...],
    references: tuple[Path, ...],
    hypotheses: Path | None,
    output: Path | None,
    source: Path | None,
    names: tuple[str, ...],
    docs: Path | None,
    images: Path | None,
    contrastive: Path | None,
    metrics: list[str],
    as_json: bool,
    plot: Path | None,
    html: Path | None,
    model: str,
    config: ScoreCommandConfig,
    encoding: str,
) -> None:
    """Score translations with BLEU, chrF and TER, or with a model.

    Several SYSTEMS are compared with the first. For scores by people, see `nmtkit ratings`.

    \b
    nmtkit score -r test.de < hyp.de
    nmtkit score -r test.de old.de new.de --source test.en --html report.html
    nmtkit score -m checkpoints --source crawl.en < crawl.de
    """
    from nmtkit.files import refuse_overwriting

    translations = [hypotheses, *systems] if hypotheses or not systems else [*systems]
    refuse_overwriting(
        [*translations, *references, source, docs, images, contrastive], [output, plot, html]
    )
    if systems and not {"-", "/dev/stdin"} & set(map(str, [*translations, source, *references])):
        _check_unread_stdin(systems)
    if contrastive:
        _check_flags_for_a_model(config, len(translations))
        unused = {"systems", "references", "hypotheses", "source", "docs", "images", "nbest"}
        _refuse(unused, "does not go with --contrastive")
        options.collect_garbage_seldom()
        from nmtkit.evaluate.contrastive import report_contrasts

        report_contrasts(model, contrastive, output, config, encoding, as_json)
    elif references:
        _check_flags_for_references(plot)
        from nmtkit.evaluate import report
        from nmtkit.evaluate.analysis import Analysis
        from nmtkit.evaluate.inputs import read_texts, warn_of_blank_references
        from nmtkit.text.lines import open_output

        texts = read_texts(translations, names, references, source, docs, encoding)
        warn_of_blank_references(texts, references)
        config = replace(config, by_length=True) if plot else config
        ranks_sentences = bool(config.distribution or config.worst or html)
        analysis = Analysis(texts, metrics, config, ranks_sentences)
        if plot or html:  # These come first, since `head` may close stdout early.
            from nmtkit.evaluate.page import write_files

            write_files(analysis, plot, html)
        with open_output(output) as stream:
            if as_json:
                print(report.as_json(analysis, lists_systems=bool(systems)), file=stream)
            else:
                report.print_text(analysis, stream)
    elif source:
        _check_flags_for_a_model(config, len(translations))
        options.collect_garbage_seldom()
        from nmtkit.evaluate.model_scores import report_model_scores

        report_model_scores(
            model, source, translations[0], docs, images, output, config, encoding, as_json
        )
    else:
        raise click.UsageError("Give -r with a reference, or -m and --source to score by a model.")


def _check_flags_for_references(plot: Path | None) -> None:
    for_models = _only_in(ForcedConfig, AnalysisConfig) - {"source_lang"}
    _refuse({"model", "images", *for_models}, "does not go with -r")
    if plot and plot.suffix[1:].lower() not in FIGURE_FORMATS:
        raise click.UsageError(f"--plot needs a name ending in .{', .'.join(FIGURE_FORMATS)}.")


def _check_flags_for_a_model(config: ForcedConfig, systems: int) -> None:
    comparing = {"names", "metrics", "plot", "html"}
    _refuse(comparing | _only_in(AnalysisConfig, ForcedConfig), "needs a reference, from -r")
    if config.nbest:
        _refuse({"as_json", "docs"}, "does not go with --nbest")
    else:
        _refuse({"feature", "rerank", "lenpen", "best"}, "needs --nbest")
    if systems > 1:
        raise click.UsageError("A model scores one file at a time. To compare systems, give -r.")


def _only_in(group: type[Settings], other: type[Settings]) -> set[str]:
    return group.__dataclass_fields__.keys() - other.__dataclass_fields__.keys()


def _refuse(names: Iterable[str], reason: str) -> None:
    """Refuse any of these flags that was typed: one with no effect is most likely a mistake."""
    context = click.get_current_context()
    for parameter in context.command.params:
        typed = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if typed and parameter.name in names:
            raise click.UsageError(f"{parameter.opts[-1]} {reason}.")


def _check_unread_stdin(systems: tuple[Path, ...]) -> None:
    """Catch `-r A B < hyp`, which looks like two references but would score B in place of hyp."""
    if not sys.stdin:
        return
    descriptor = sys.stdin.fileno()
    stdin = os.fstat(descriptor)
    if stat.S_ISREG(stdin.st_mode) and stdin.st_size and not os.lseek(descriptor, 0, os.SEEK_CUR):
        raise click.UsageError(
            f"Both {systems[0]} and standard input are given. Give each reference its own -r, "
            "and write - among the systems for standard input."
        )
    if stat.S_ISFIFO(stdin.st_mode) and len(systems) == 1:
        logging.getLogger(__name__).info(f"Scoring {systems[0]}; standard input is not read.")
