"""`nmtkit score`."""

from pathlib import Path

import click

from nmtkit.cli import options
from nmtkit.config.scoring import DEFAULT_METRICS, METRICS, ScoreConfig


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


@click.command(cls=ScoreCommand)
@click.option(
    "-r",
    "--reference",
    "references",
    type=options.PATH,
    multiple=True,
    required=True,
    help="Reference translations; repeat for several.",
)
@click.option("-i", "--input", "hypotheses", type=options.PATH, help="Read this, not stdin.")
@click.option("-o", "--output", type=options.PATH, help="Write to this, not stdout.")
@click.option(
    "--metrics",
    metavar="NAMES",
    multiple=True,
    default=DEFAULT_METRICS,
    show_default=True,
    callback=split_metrics,
    help=f"Any of {', '.join(METRICS)}.",
)
@click.option("--json", "for_programs", is_flag=True, help="Print one JSON object.")
@options.settings("config", ScoreConfig)
@options.encoding
def score(
    references: tuple[Path, ...],
    hypotheses: Path | None,
    output: Path | None,
    metrics: list[str],
    for_programs: bool,
    config: ScoreConfig,
    encoding: str,
) -> None:
    """Score translations with BLEU, chrF and TER.

    \b
    nmtkit score -r test.de < hyp.de
    """
    from nmtkit.files import refuse_overwriting
    from nmtkit.metrics.corpus import score_corpus
    from nmtkit.reports.scores import as_json, as_table
    from nmtkit.text.lines import open_output, read_parallel

    refuse_overwriting([hypotheses, *references], [output])
    segments = list(read_parallel([hypotheses, *references], encoding))
    scores = score_corpus(segments, metrics, config)
    with open_output(output) as stream:
        print(as_json(scores, len(segments)) if for_programs else as_table(scores), file=stream)
