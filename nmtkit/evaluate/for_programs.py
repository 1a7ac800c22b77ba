"""Findings for programs. docs/scoring.md lists the keys."""

import json
from typing import Any

from nmtkit.evaluate.findings import Findings, ScoredSentence


def as_json(findings: Findings, lists_systems: bool) -> str:
    systems = {system: _describe(findings, system) for system in findings.systems}
    described: dict[str, Any] = dict(*systems.values()) if len(systems) == 1 else {}
    described["lines"] = findings.texts.lines
    described["blank_references"] = list(map(len, findings.texts.blank_references))
    described["signatures"] = findings.signatures(findings.wants_estimates)
    if findings.config.by_length:
        described["length_unit"] = findings.lengths[0]
    if lists_systems:
        described["systems"] = [{"name": name, **each} for name, each in systems.items()]
    return json.dumps(described, indent=2)


def _describe(findings: Findings, system: str) -> dict[str, Any]:
    config = findings.config
    described: dict[str, Any] = {score.metric: score.value for score in findings.scores[system]}
    if len(findings.systems) > 1:
        described["ranks"] = findings.ranks[system]
    if findings.wants_estimates:
        estimates = findings.estimates[system]
        described["confidence"] = {metric: each._asdict() for metric, each in estimates.items()}
    if config.distribution:
        spread = findings.distribution(system)
        described["distribution"] = spread._asdict() | {"very_bad_share": spread.very_bad_share}
    if config.by_length:
        described["by_length"] = [
            {"label": each.label, "min": each.shortest, "max": each.longest}
            | _group(findings, system, each.lines)
            for each in findings.lengths[1]
        ]
    if findings.documents:
        described["by_document"] = [
            {"document": name} | _group(findings, system, lines)
            for name, lines in findings.documents.items()
        ]
    if config.worst:
        worst = findings.ranked(system)[: config.worst]
        described["worst"] = [_scores(each) | _texts(findings, system, each) for each in worst]
    if config.sentence_level:
        described["sentences"] = list(map(_scores, findings.sentences[system]))
    return described


def _group(findings: Findings, system: str, lines: list[int]) -> dict[str, Any]:
    return {"lines": len(lines), **findings.values_on(system, lines)}


def _scores(sentence: ScoredSentence) -> dict[str, Any]:
    return {"line": sentence.line + 1, **sentence.values, "faults": sentence.faults}


def _texts(findings: Findings, system: str, sentence: ScoredSentence) -> dict[str, Any]:
    texts, line = findings.texts, sentence.line
    return {
        "source": texts.source_of(line),
        "references": texts.references_of(line),
        "translation": texts.systems[system][line],
    }
