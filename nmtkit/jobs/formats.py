"""What `translate` writes: its output, the report of suspect lines, and the closing summary."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nmtkit.config.translation import FormatConfig, TranslationConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.jobs.records import Record
from nmtkit.jobs.source import Block
from nmtkit.text.documents import Context
from nmtkit.text.links import pharaoh
from nmtkit.text.tables import kept_as_text
from nmtkit.translate.pipeline import Translated
from nmtkit.translate.results import Translation

REPORT_HEADER = "line\treason\tsource\ttranslation\n"
_NAMED_SUSPECTS = 5


class Written(NamedTuple):
    """What one block adds to the output, the report and the summary."""

    first: int
    lines: int
    tokens: int
    output: str
    report: str
    suspicions: dict[str, int]
    repaired: int  # This and the next count sentences, not lines.
    passed_through: int
    context: Context  # For a resumed job, if the next block goes on with the document.


@dataclass
class Summary:
    lines: int = 0
    tokens: int = 0
    repaired: int = 0
    passed_through: int = 0
    suspect_lines: int = 0
    first_suspects: list[str] = field(default_factory=list)  # Their line numbers.
    suspicions: Counter[str] = field(default_factory=Counter)
    started: float = field(default_factory=time.monotonic)

    def add(self, written: Written) -> None:
        self.lines += written.lines
        self.tokens += written.tokens
        self.repaired += written.repaired
        self.passed_through += written.passed_through
        numbers = [row.partition("\t")[0] for row in written.report.split("\n")[:-1]]
        self.suspect_lines += len(numbers)
        self.first_suspects += numbers[: _NAMED_SUSPECTS - len(self.first_suspects)]
        self.suspicions.update(written.suspicions)

    def __str__(self) -> str:
        said = (
            f"Translated {counted(self.lines, 'line')} ({counted(self.tokens, 'token')}) "
            f"in {time.monotonic() - self.started:.1f} s. "
        )
        if self.passed_through:
            passed = counted(self.passed_through, "sentence")
            said += f"Passed through {passed} already in the target language. "
        if self.repaired:
            said += f"Repaired {counted(self.repaired, 'sentence')}. "
        said += f"Suspect lines: {self.suspect_lines:,}"
        if self.suspect_lines:
            kinds = ", ".join(f"{kind}: {count:,}" for kind, count in self.suspicions.most_common())
            more = " and more" if self.suspect_lines > _NAMED_SUSPECTS else ""
            lines = "line" if self.suspect_lines == 1 else "lines"
            said += f" ({kinds}), at {lines} {', '.join(self.first_suspects)}{more}"
        return said + "."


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

    def write(self, block: Block, translated: Translated) -> Written:
        output, report, tokens, repaired, passed = [], [], 0, 0, 0
        suspicions: Counter[str] = Counter()
        rows = zip(block.records, translated.translations, strict=True)
        for number, (record, ranked) in enumerate(rows, block.first):
            output.append(self._render(number, record, ranked))
            best = ranked[0]
            tokens += best.tokens
            repaired += best.repaired
            passed += best.passed_through
            if best.suspicions:
                suspicions.update(best.suspicions)
                cells = map(_cell, (", ".join(best.suspicions), record.text, best.text))
                report.append("\t".join((str(number + 1), *cells)) + "\n")
        size, texts = (block.first, len(output), tokens), ("".join(output), "".join(report))
        return Written(*size, *texts, suspicions, repaired, passed, translated.context)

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
    """The text as one TSV cell that is safe in a spreadsheet and in a terminal."""
    text = "".join(character if character.isprintable() else " " for character in text).strip()
    return kept_as_text(text, quoted=False)
