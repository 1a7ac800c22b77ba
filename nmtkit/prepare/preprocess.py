"""From parallel text to a data folder, in two passes: one to sample it and one to encode it."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmtkit.config.preparation import (
    CorpusConfig,
    Languages,
    PictureConfig,
    TrainingText,
    VocabularyConfig,
)
from nmtkit.data.batches import training_shares
from nmtkit.data.manifest import TRAINED_ON, DataFolder, describe_corpus, write_manifest
from nmtkit.errors import NmtkitError, counted
from nmtkit.parallel import ProgressBar, in_blocks, map_blocks
from nmtkit.prepare.corpora import Finder, Training
from nmtkit.prepare.destination import replacing
from nmtkit.prepare.encoding import EncodedBlock, PairEncoder, SplitWriter
from nmtkit.prepare.filtering import LengthFilter, Verdict
from nmtkit.prepare.holdout import Selection, report_holdout
from nmtkit.prepare.parallel_text import Pair, ParallelText, Unchanging
from nmtkit.prepare.pictures import PictureCollector
from nmtkit.prepare.sampling import Sample
from nmtkit.prepare.tokenizing import TokenizerMaker
from nmtkit.text.tokenizer import Tokenizer, Tokenizers

_DROPS = (Verdict.EMPTY, Verdict.TOO_LONG, Verdict.MISMATCHED)

logger = logging.getLogger(__name__)

Splits = dict[str, SplitWriter]  # Of one corpus, by name.


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    texts: list[TrainingText]  # Validation pairs are held out from the first.
    valid: list[str]  # Prefixes.
    test: list[str]
    corpus: CorpusConfig
    vocabulary: VocabularyConfig
    bpe: Tokenizer | Tokenizers | None
    encoding: str
    runtime: PictureConfig
    progress: ProgressBar

    def run(self, destination: Path) -> dict[str, Any]:
        """Write the data folder, and return a report."""
        maker = TokenizerMaker(
            self.corpus, self.vocabulary, self.bpe, self.runtime.cores, self.progress
        )
        finder = Finder(self.corpus, self.encoding)
        trains = finder.training(self.texts)
        pictures = PictureCollector(self.runtime, self.progress) if self.corpus.images else None
        copy, read = (
            (pictures.numbered, pictures.rows) if pictures else (ParallelText.rereadable, iter)
        )
        with replacing(destination) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
            copies = (copy(each.text, Path(tempfile.mkdtemp(dir=scratch))) for each in trains)
            texts = list(map(Unchanging, copies))
            evaluation = finder.evaluation(self._prefixes, read)
            totals, tokenizers, selections = self._survey(texts, trains, maker)
            encoders = self._encoders(tokenizers, selections)
            written: list[Splits] = []
            for number, (train, text, total) in enumerate(zip(trains, texts, totals, strict=True)):
                pair, name = train.text.languages, f"train{number + 1}" if number else "train"
                splits = {"train": self._write(folder, name, pair, text, total, encoders[pair])}
                _report_drops(splits["train"], selections[pair].filter, str(train.text))
                if (given := evaluation.pop(pair, None)) is not None:
                    held_out = selections[pair].held_out
                    whole = ({"valid": held_out} if held_out else {}) | given
                    splits |= self._write_whole(folder, pair, whole, tokenizers)
                written.append(splits)
            store = pictures.write(folder, _pictures_trained_on(written)) if pictures else None
            write_manifest(folder, tokenizers, list(map(self._describe, trains, written)), store)
            report = _report(DataFolder.open(folder, splits=()), trains, written)
        return {"destdir": str(destination)} | report

    @property
    def _prefixes(self) -> dict[str, str]:
        """By the names that fairseq gives the splits: valid, valid1, ..., test, test1, ..."""
        return {
            f"{kind}{number or ''}": prefix
            for kind, prefixes in (("valid", self.valid), ("test", self.test))
            for number, prefix in enumerate(prefixes)
        }

    def _describe(self, train: Training, splits: Splits) -> dict[str, Any]:
        streams = {name: writer.streams for name, writer in splits.items()}
        name = Path(train.prefix).name if self.texts[1:] else ""
        names = {split: Path(prefix).name for split, prefix in self._prefixes.items()}
        return describe_corpus(*train.text.languages, streams, train.weight, name, names)

    def _survey(
        self, texts: list[Unchanging], trains: list[Training], maker: TokenizerMaker
    ) -> tuple[list[int], Tokenizers, dict[Languages, Selection]]:
        """Each text's length, tokenizers that suit them all, and each language pair's selection."""
        megabytes, pairs = self.vocabulary.sample_mb, self.corpus.language_pairs
        width = 3 if self.corpus.images else 2
        whole, totals, seen = Sample(megabytes, width), [], set()
        firsts: dict[Languages, Sample] = {}
        for rows, train in zip(texts, trains, strict=True):
            text = rows.text
            files = frozenset(text.paths), frozenset(text.languages)
            samples = [] if files in seen else [whole]  # A reversed pair has nothing new.
            seen.add(files)
            if text.languages not in firsts:
                own = Sample(megabytes / len(pairs), width) if texts[1:] else samples.pop()
                samples.append(firsts.setdefault(text.languages, own))
            totals.append(self._sample(rows, str(train.text), samples))
        tokenizers = maker.fit(whole)
        config = replace(self.corpus, holdout=0) if self.valid else self.corpus
        selections = {pair: Selection.of(firsts[pair], tokenizers, config) for pair in pairs}
        return totals, tokenizers, selections

    def _sample(self, pairs: Iterable[Pair], name: str, samples: list[Sample]) -> int:
        total, any_whole = 0, False
        with self.progress("Reading", None, "pairs") as advance:
            for block in in_blocks(pairs):
                columns = list(zip(*block, strict=True))[: 3 if self.corpus.images else 2]
                for sample in samples:
                    sample.add(*columns)
                any_whole = any_whole or any(row[0].strip() and row[1].strip() for row in block)
                total += len(block)
                advance(len(block))
        if not any_whole:
            raise NmtkitError(f"No pair in {name} has text on both sides. Check --trainpref.")
        logger.info(f"Read {counted(total, 'pair')} from {name}.")
        return total

    def _encoders(
        self, tokenizers: Tokenizers, selections: dict[Languages, Selection]
    ) -> dict[Languages, PairEncoder]:
        held_out = [pair for selection in selections.values() for pair in selection.held_out]
        if not self.valid:
            report_holdout(len(held_out))
        # Another language pair may hold the same sentences, on either side.
        sides = 2 if len(selections) > 1 else 1
        lines = frozenset(line for pair in held_out for line in pair[:sides])
        left_out = (lines,) * sides if lines else ()
        if self.corpus.images:
            left_out = frozenset(), frozenset(), frozenset(pair[2] for pair in held_out)
        return {
            pair: PairEncoder(tokenizers, selection.filter, left_out, self.corpus.captions)
            for pair, selection in selections.items()
        }

    def _write_whole(
        self, folder: Path, pair: Languages, texts: dict[str, list[Pair]], tokenizers: Tokenizers
    ) -> Splits:
        splits, encoder = {}, PairEncoder(tokenizers, captions=self.corpus.captions)
        for name, rows in texts.items():
            splits[name] = self._write(folder, name, pair, rows, len(rows), encoder)
            splits[name].write_text(rows)
        return splits

    def _write(
        self,
        folder: Path,
        split: str,
        pair: Languages,
        rows: Iterable[Pair],
        total: int,
        encoder: PairEncoder,
    ) -> SplitWriter:
        name = f"{split}.{'-'.join(pair)}"
        writer = SplitWriter(folder, name, encoder.tokenizers, self.corpus)
        with self.progress(f"Encoding {split}", total, "pairs") as advance:

            def blocks() -> Iterator[EncodedBlock]:
                for block in map_blocks(encoder, rows, self.runtime.cores):
                    yield block
                    advance(len(block.verdicts))

            writer.write_tokens(blocks())
        return writer


def _pictures_trained_on(written: list[Splits]) -> int:
    """Those of the other splits are numbered after them."""
    writers = (splits[name] for splits in written for name in TRAINED_ON if name in splits)
    return max(writer.pictures_needed for writer in writers)


def _report(data: DataFolder, trains: list[Training], written: list[Splits]) -> dict[str, Any]:
    counts = sum((splits["train"].counts for splits in written), Counter())
    together: dict[str, Counter[str]] = {}
    for splits in written:
        for name, writer in splits.items():
            together.setdefault(name, Counter()).update(writer.report())
    return {
        "vocab_size": data.tokenizers.target.size,
        "pairs_read": counts.total(),
        "held_out": counts[Verdict.HELD_OUT],
        "dropped": {verdict.name.lower(): counts[verdict] for verdict in _DROPS},
        "pictures": data.pictures.count if data.pictures else 0,
        "splits": together,
        "corpora": [
            {
                "name": train.prefix,
                "source_lang": corpus.source_lang,
                "target_lang": corpus.target_lang,
                "weight": train.weight,
                "pairs": len(corpus.splits["train"]),
                "share": share,
            }
            for train, corpus, share in zip(
                trains, data.corpora, training_shares(data.corpora), strict=True
            )
        ],
    }


def _report_drops(writer: SplitWriter, length_filter: LengthFilter, name: str) -> None:
    for verdict in _DROPS:
        if count := writer.counts[verdict]:
            logger.info(
                f"Dropped {counted(count, 'training pair')} "
                f"{length_filter.explain(verdict)}, first at pair {writer.first_pair[verdict]:,}."
            )
    if not writer.counts[Verdict.KEPT]:
        raise NmtkitError(
            f"No training pair is left of {name}. "
            "Give one sentence a line, or raise --max-length or --max-ratio."
        )
