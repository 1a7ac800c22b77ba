"""`nmtkit score -r`: from files to what was asked for.

Each display is imported when it is wanted, so that a plain score starts at once.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from nmtkit.config.scoring import AnalysisConfig
from nmtkit.evaluate.evaluation import Texts
from nmtkit.evaluate.findings import Findings
from nmtkit.evaluate.metrics import Score
from nmtkit.text.lines import open_output

notices = logging.getLogger(__name__)


class Outputs(NamedTuple):
    text: Path | None
    plot: Path | None
    page: Path | None


def report_scores(
    texts: Texts,
    metrics: Sequence[str],
    config: AnalysisConfig,
    outputs: Outputs,
    *,
    for_programs: bool,
    lists_systems: bool,
) -> None:
    ranks = bool(config.distribution or config.worst or outputs.page)
    findings = Findings(texts, metrics, config, ranks_sentences=ranks)
    # Files first: a reader such as `head` may close stdout early.
    if outputs.plot:
        from nmtkit.evaluate.charts import length_chart
        from nmtkit.pages.figures import save_picture

        save_picture(length_chart(findings), outputs.plot, outputs.plot.suffix[1:].lower())
        notices.info("Wrote %s.", outputs.plot)
    if outputs.page:
        from nmtkit.evaluate.page import write_page

        write_page(findings, outputs.page)
        notices.info("Wrote %s.", outputs.page)
    with open_output(outputs.text) as stream:
        if for_programs:
            from nmtkit.evaluate.for_programs import as_json

            print(as_json(findings, lists_systems), file=stream)
        elif config.sentence_level:
            stream.writelines(_sentence_rows(findings))
        else:
            _print_findings(findings, stream)


def _print_findings(findings: Findings, stream: TextIO) -> None:
    config = findings.config
    parts = [] if findings.wants_estimates else [_quotable(findings.scores[findings.systems[0]])]
    if findings.wants_estimates or config.distribution or config.by_length or findings.documents:
        parts += _tables(findings)
    print(*parts, sep="\n\n", file=stream)
    if config.worst:
        from nmtkit.evaluate.worst import print_worst

        print_worst(findings, stream)


def _quotable(scores: Sequence[Score]) -> str:
    """A line for each metric, which can be quoted whole."""
    rows = (f"{s.label:<5} {s.value:6.2f}  {s.signature}  {s.details}" for s in scores)
    return "\n".join(row.rstrip() for row in rows)


def _tables(findings: Findings) -> Iterator[str]:
    from nmtkit.evaluate import tables

    if findings.wants_estimates:
        yield str(tables.comparison(findings))
    if findings.config.distribution:
        yield from map(str, tables.distributions(findings))
    if findings.config.by_length:
        yield from map(str, tables.by_length(findings))
    if findings.documents:
        yield from map(str, tables.by_document(findings))


def _sentence_rows(findings: Findings) -> Iterator[str]:
    """No header, so that `paste` can set the rows beside the text."""
    for sentences in zip(*findings.sentences.values(), strict=True):
        cells = []
        for _, values, faults in sentences:
            cells += [f"{values[metric]:.2f}" for metric in findings.metrics]
            cells.append(",".join(faults) or "-")
        yield "\t".join(cells) + "\n"
