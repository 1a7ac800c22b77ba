"""What `translate` writes: its output, the report of suspect lines, and the closing summary."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nmtkit.config.translation import FormatConfig, TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.forced.teacher import Context
from nmtkit.metrics.links import pharaoh
from nmtkit.plural import counted
from nmtkit.text.spreadsheets import kept_as_text
from nmtkit.translation.blocks import Block
from nmtkit.translation.records import Record
from nmtkit.translation.results import Translation

REPORT_HEADER = "line\treason\tsource\ttranslation\n"


class Written(NamedTuple):
    """What one block adds to the output, the report and the summary."""

    first: int
    lines: int
    tokens: int
    output: str
    report: str
    suspicions: dict[str, int]
    context: Context  # For a resumed job, if the next block goes on with the document.


@dataclass
class Summary:
    lines: int = 0
    tokens: int = 0
    suspect_lines: int = 0
    suspicions: Counter[str] = field(default_factory=Counter)
    started: float = field(default_factory=time.monotonic)

    def add(self, written: Written) -> None:
        self.lines += written.lines
        self.tokens += written.tokens
        self.suspect_lines += written.report.count("\n")
        self.suspicions.update(written.suspicions)

    def __str__(self) -> str:
        kinds = ", ".join(f"{kind}: {count:,}" for kind, count in self.suspicions.most_common())
        return (
            f"Translated {counted(self.lines, 'line')} ({counted(self.tokens, 'token')}) "
            f"in {time.monotonic() - self.started:.1f} s. Suspect lines: {self.suspect_lines:,}"
            + (f" ({kinds})." if kinds else ".")
        )


class Formatter:
    def __init__(self, config: TranslationConfig, layout: FormatConfig) -> None:
        self._with_links = config.print_alignment
        self._nbest = config.nbest > 1
        if layout.in_records and layout.format == "text" and (self._nbest or self._with_links):
            raise NmtkitError(
                "A column or field has room for one plain translation. "
                "With --nbest or --print-alignment, add --format jsonl."
            )
        self._render: Callable[[int, Record, Sequence[Translation]], str]
        self._render = self._moses if self._nbest else self._plain
        if layout.format == "jsonl":
            self._render = self._jsonl

    def write(self, block: Block, translations: Sequence[Sequence[Translation]]) -> Written:
        """The block's payload is its records."""
        output, report, tokens = [], [], 0
        suspicions: Counter[str] = Counter()
        rows = zip(block.payload, translations, strict=True)
        for number, (record, ranked) in enumerate(rows, block.first):
            output.append(self._render(number, record, ranked))
            best = ranked[0]
            tokens += best.tokens
            if best.suspicions:
                suspicions.update(best.suspicions)
                cells = map(_cell, (", ".join(best.suspicions), record.text, best.text))
                report.append("\t".join((str(number + 1), *cells)) + "\n")
        texts = "".join(output), "".join(report)
        return Written(block.first, len(output), tokens, *texts, suspicions, block.context or ())

    def _plain(self, _: int, record: Record, ranked: Sequence[Translation]) -> str:
        return record.with_text(self._ending_in_links(ranked[0], ranked[0].text)) + "\n"

    def _moses(self, number: int, _: Record, ranked: Sequence[Translation]) -> str:
        entries = (
            self._ending_in_links(
                each,
                # The separator is escaped as Moses does, so that the fields stay in their places.
                f"{number} ||| {each.text.replace('|||', '&#124;' * 3)} ||| "
                f"log_prob= {each.log_prob:.4f} ||| {each.score:.4f}",
            )
            for each in ranked
        )
        return "".join(entry + "\n" for entry in entries)

    def _jsonl(self, number: int, record: Record, ranked: Sequence[Translation]) -> str:
        described = {"line": number + 1, "source": record.text, **self._describe(ranked[0])}
        if self._nbest:
            described["nbest"] = list(map(self._describe, ranked))
        return json.dumps(described, ensure_ascii=False) + "\n"

    def _describe(self, translation: Translation) -> dict[str, Any]:
        described = {
            "translation": translation.text,
            "score": round(translation.score, 4),
            "log_prob": round(translation.log_prob, 4),
            "tokens": translation.tokens,
            "confidence": round(translation.confidence, 4),
            "suspicions": translation.suspicions,
        }
        return described | ({"alignment": pharaoh(translation.links)} if self._with_links else {})

    def _ending_in_links(self, translation: Translation, text: str) -> str:
        return f"{text} ||| {pharaoh(translation.links)}" if self._with_links else text


def _cell(text: str) -> str:
    """Stays one cell of text in a spreadsheet, and sends no escape codes to a terminal."""
    text = "".join(character if character.isprintable() else " " for character in text).strip()
    return kept_as_text(text, quoted=False)
