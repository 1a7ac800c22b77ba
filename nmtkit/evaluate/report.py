"""`nmtkit score -r`: an analysis as text or as JSON."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

from nmtkit.evaluate.analysis import Analysis, ScoredSentence


def print_text(analysis: Analysis, stream: TextIO) -> None:
    config = analysis.config
    if config.sentence_level:
        stream.writelines(_sentence_rows(analysis))
        return
    if not analysis.wants_estimates:
        print(_score_lines(analysis), file=stream)
    has_breakdown = config.distribution or config.by_length or analysis.documents or config.worst
    if analysis.wants_estimates or has_breakdown:
        from nmtkit.evaluate.tables import print_tables  # Late, for a quick plain score.

        print_tables(analysis, stream)


def _score_lines(analysis: Analysis) -> str:
    """A line for each metric, with its score and signature."""
    scores = (analysis.scores[analysis.systems[0]][metric] for metric in analysis.metrics)
    rows = (f"{s.label:<5} {s.value:6.2f}  {s.signature}  {s.details}" for s in scores)
    return "\n".join(row.rstrip() for row in rows)


def _sentence_rows(analysis: Analysis) -> Iterator[str]:
    """A row for each line, with no header, so that `paste` can set the rows beside the text."""
    for sentences in zip(*analysis.sentences.values(), strict=True):
        cells = []
        for _, values, faults in sentences:
            cells += [f"{values[metric]:.2f}" for metric in analysis.metrics]
            cells.append(",".join(faults) or "-")
        yield "\t".join(cells) + "\n"


def as_json(analysis: Analysis, lists_systems: bool) -> str:
    """The analysis as one object, whose keys docs/scoring.md lists."""
    systems = {system: _describe(analysis, system) for system in analysis.systems}
    described: dict[str, Any] = dict(*systems.values()) if len(systems) == 1 else {}
    described["lines"] = analysis.texts.lines
    described["blank_references"] = list(map(len, analysis.texts.blank_references))
    described["signatures"] = analysis.signatures(analysis.wants_estimates)
    if analysis.config.by_length:
        described["length_unit"] = analysis.lengths[0]
    if lists_systems:
        described["systems"] = [{"name": name, **each} for name, each in systems.items()]
    return json.dumps(described, indent=2)


def _describe(analysis: Analysis, system: str) -> dict[str, Any]:
    config, metrics, texts = analysis.config, analysis.metrics, analysis.texts

    def group(lines: list[int]) -> dict[str, Any]:
        return {"lines": len(lines)} | {m: analysis.value_on(system, m, lines) for m in metrics}

    described: dict[str, Any] = {m: analysis.scores[system][m].value for m in metrics}
    if len(analysis.systems) > 1:
        described["ranks"] = {metric: analysis.rank(system, metric) for metric in metrics}
    if analysis.wants_estimates:
        estimates = analysis.estimates[system]
        described["confidence"] = {metric: each._asdict() for metric, each in estimates.items()}
    if config.distribution:
        described["distribution"] = analysis.distribution(system)._asdict()
    if config.by_length:
        described["by_length"] = [
            {"label": each.label, "min": each.shortest, "max": each.longest} | group(each.lines)
            for each in analysis.lengths[1]
        ]
    if analysis.documents:
        described["by_document"] = [
            {"document": name} | group(lines) for name, lines in analysis.documents.items()
        ]
    if config.worst:
        described["worst"] = [
            {
                **_scores(each),
                "source": texts.source_of(each.line),
                "references": texts.references_of(each.line),
                "translation": texts.systems[system][each.line],
            }
            for each in analysis.worst_first(system)[: config.worst]
        ]
    if config.sentence_level:
        described["sentences"] = list(map(_scores, analysis.sentences[system]))
    return described


def _scores(sentence: ScoredSentence) -> dict[str, Any]:
    return {"line": sentence.line + 1, **sentence.values, "faults": sentence.faults}
