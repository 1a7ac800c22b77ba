"""An analysis as one HTML page that needs no other file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from nmtkit.evaluate import tables
from nmtkit.evaluate.analysis import RANKING_METRIC, Analysis
from nmtkit.evaluate.charts import distribution_chart, length_chart
from nmtkit.evaluate.faults import FAULTS, differences
from nmtkit.pages.figures import as_inline_svg
from nmtkit.pages.rendering import render
from nmtkit.terminal import sanitize
from nmtkit.text.lines import open_output


def write_page(analysis: Analysis, path: Path) -> None:
    pieces = render(
        "evaluate/page.html",
        sanitize=sanitize,
        systems=list(map(sanitize, analysis.systems)),
        comparison=tables.comparison(analysis),
        ranking=tables.ranking(analysis) if len(analysis.systems) > 1 else None,
        distributions=list(tables.distributions(analysis)),
        lengths=list(tables.by_length(analysis)),
        documents=list(tables.by_document(analysis)),
        distribution_chart=as_inline_svg(distribution_chart(analysis)),
        length_chart=as_inline_svg(length_chart(analysis)),
        metric=analysis.labels[RANKING_METRIC],
        line_count=analysis.texts.lines,
        faults=FAULTS,
        lines=_lines(analysis),
    )
    with open_output(path) as stream:
        stream.writelines(pieces)


def _lines(analysis: Analysis) -> Iterator[list[Any]]:
    """As arrays, whose places page.js names: keys would be a large part of the file."""
    texts = analysis.texts
    documents = {line: name for name, lines in analysis.documents.items() for line in lines}
    very_bad = list(map(analysis.very_bad, analysis.systems))
    for line, sentences in enumerate(zip(*analysis.sentences.values(), strict=True)):
        references = list(map(sanitize, texts.references_of(line)))
        translations = [sanitize(own[line]) for own in texts.systems.values()]
        if not any(chain(references, translations)):
            continue
        marks = {text: differences(references[0], text) for text in set(translations)}
        outputs = [
            [text, round(sentence.rank_value, 2), int(line in bad), sentence.faults, *marks[text]]
            for text, sentence, bad in zip(translations, sentences, very_bad, strict=True)
        ]
        source = sanitize(texts.source_of(line) or "")
        yield [line + 1, sanitize(documents.get(line, "")), source, references, outputs]
