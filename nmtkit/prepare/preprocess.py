"""From parallel text to a data folder, in two passes: one to sample it and one to encode it."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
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
from nmtkit.data.manifest import TRAINED_ON, DataFolder, write_manifest
from nmtkit.errors import NmtkitError, counted
from nmtkit.parallel import in_blocks, map_blocks
from nmtkit.prepare.corpora import (
    Pair,
    ParallelText,
    TrainingCorpus,
    find_training,
    read_evaluation,
)
from nmtkit.prepare.destination import replacing
from nmtkit.prepare.encoding import CachingEncoder, PairEncoder, SplitWriter
from nmtkit.prepare.filtering import PairFilter, PairStatus, fit_filter, held_out_lines
from nmtkit.prepare.pictures import PictureCollector
from nmtkit.prepare.sampling import Sample
from nmtkit.prepare.vocabulary import check_given_tokenizer, fit_moses, learn_vocabulary
from nmtkit.terminal import progress
from nmtkit.text.tokenizer import SentencePieceTokenizer, Tokenizer, Tokenizers

_DROPS = (PairStatus.EMPTY, PairStatus.TOO_LONG, PairStatus.MISMATCHED)

logger = logging.getLogger(__name__)

Splits = dict[str, SplitWriter]  # Of one corpus, by name.


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    texts: list[TrainingText]  # Validation pairs are held out from the first.
    valid: list[str]  # Prefixes.
    test: list[str]
    corpus: CorpusConfig
    vocabulary: VocabularyConfig
    bpe: Tokenizer | Tokenizers | None  # A vocabulary alone, or all of a model's steps.
    encoding: str
    runtime: PictureConfig

    def run(self, destination: Path) -> dict[str, Any]:
        """Write the data folder, and return a report."""
        if self.bpe:
            check_given_tokenizer(self.bpe, self.corpus, self.vocabulary)
        corpora = find_training(self.texts, self.corpus, self.encoding)
        pictures = PictureCollector(self.runtime) if self.corpus.images else None
        copy = pictures.numbered if pictures else ParallelText.rereadable
        with replacing(destination) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
            corpora = [
                each._replace(text=copy(each.text, Path(tempfile.mkdtemp(dir=scratch))))
                for each in corpora
            ]
            read = pictures.rows if pictures else iter
            evaluation = read_evaluation(self._prefixes, self.corpus, self.encoding, read)
            totals, whole, firsts = self._first_pass(corpora)
            bpe = self.bpe
            tokenizers = bpe if isinstance(bpe, Tokenizers) else self._fit(whole, bpe)
            # All splits share the encoders' caches.
            encoder = PairEncoder(list(map(CachingEncoder, tokenizers)), self.corpus.captions)
            filters, held_out = self._fit_filters(firsts, encoder)
            del whole, firsts  # Samples are large.
            written: list[Splits] = []
            for number, (*_, text) in enumerate(corpora):
                pair, name = text.languages, f"train{number + 1}" if number else "train"
                write = partial(self._write, folder, pair)
                filtering = replace(encoder, filter=filters[pair])
                splits = {"train": write(name, text.verified(), totals[number], filtering)}
                _report_drops(splits["train"], filters[pair], text)
                # A language pair's other splits go with its first corpus.
                valid = {"valid": rows} if (rows := held_out.pop(pair, None)) else {}
                for name, rows in (valid | evaluation.pop(pair, {})).items():
                    splits[name] = write(name, rows, len(rows), encoder)
                    splits[name].write_text(rows)
                written.append(splits)
            store = pictures.write(folder, _pictures_trained_on(written)) if pictures else None
            write_manifest(folder, tokenizers, list(map(self._describe, corpora, written)), store)
            report = _report(DataFolder.open(folder, splits=()), corpora, written)
        return {"destdir": str(destination)} | report

    @property
    def _prefixes(self) -> dict[str, str]:
        """The validation and test prefixes, by fairseq's names: valid, valid1, ..., test, ..."""
        return {
            f"{kind}{number or ''}": prefix
            for kind, prefixes in (("valid", self.valid), ("test", self.test))
            for number, prefix in enumerate(prefixes)
        }

    def _describe(self, corpus: TrainingCorpus, splits: Splits) -> dict[str, Any]:
        """The manifest's entry."""
        prefixes = self._prefixes.items()
        return {
            "name": Path(corpus.prefix).name if self.texts[1:] else "",
            "source_lang": corpus.text.languages[0],
            "target_lang": corpus.text.languages[1],
            "weight": corpus.weight,
            "splits": {name: {"streams": writer.streams()} for name, writer in splits.items()},
            "split_names": {name: Path(prefix).name for name, prefix in prefixes if name in splits},
        }

    def _first_pass(
        self, corpora: list[TrainingCorpus]
    ) -> tuple[list[int], Sample, dict[Languages, Sample]]:
        """Each corpus's length, a sample of all, and one of each language pair's first corpus."""
        megabytes, pairs = self.vocabulary.sample_mb, self.corpus.language_pairs
        width = 3 if self.corpus.images else 2
        whole, totals, seen = Sample(megabytes, width), [], set()
        firsts: dict[Languages, Sample] = {}
        for *_, text in corpora:
            files = frozenset(text.paths), frozenset(text.languages)
            samples = [] if files in seen else [whole]  # A reversed pair has nothing new.
            seen.add(files)
            if text.languages not in firsts:
                own = Sample(megabytes / len(pairs), width) if corpora[1:] else samples.pop()
                samples.append(firsts.setdefault(text.languages, own))
            totals.append(self._sample(text, samples))
        return totals, whole, firsts

    def _fit_filters(
        self, samples: dict[Languages, Sample], encoder: PairEncoder
    ) -> tuple[dict[Languages, PairFilter], dict[Languages, list[Pair]]]:
        """Each language pair's filter and held-out pairs."""
        config = replace(self.corpus, holdout=0) if self.valid else self.corpus
        filters, held_out, target = {}, {}, encoder.tokenizers.target
        for pair, sample in samples.items():
            filters[pair], held_out[pair] = fit_filter(sample, encoder.lengths, target, config)
        lines = () if self.valid else held_out_lines([*chain(*held_out.values())], config)
        return {pair: each._replace(held_out=lines) for pair, each in filters.items()}, held_out

    def _sample(self, text: ParallelText, samples: list[Sample]) -> int:
        total, any_whole = 0, False
        with progress("Reading", None, "pairs") as advance:
            for block in in_blocks(text.verified()):
                columns = list(zip(*block, strict=True))
                for sample in samples:
                    sample.add(*columns)
                any_whole = any_whole or any(row[0].strip() and row[1].strip() for row in block)
                total += len(block)
                advance(len(block))
        if not any_whole:
            raise NmtkitError(f"No pair in {text} has text on both sides. Check --trainpref.")
        logger.info(f"Read {counted(total, 'pair')} from {text}.")
        return total

    def _fit(self, sample: Sample, given: Tokenizer | None) -> Tokenizers:
        cores, steps, lines = self.runtime.cores, [], []
        sides = list(zip(self.corpus.language_pairs[0], sample.columns(), strict=False))
        for language, column in sides[1:] if self.corpus.captions else sides:
            needed = column if self.corpus.truecase or not given else []  # Moses is slow.
            moses, column = fit_moses(language, needed, self.corpus, cores)
            steps.append(moses)
            lines += column
        model = given.model if given else learn_vocabulary(lines, sample, self.vocabulary, cores)
        return Tokenizers(*(SentencePieceTokenizer(model, steps[side]) for side in (0, -1)))

    def _write(
        self,
        folder: Path,
        pair: Languages,
        split: str,
        rows: Iterable[Pair],
        total: int,
        encoder: PairEncoder,
    ) -> SplitWriter:
        writer = SplitWriter(folder, f"{split}.{'-'.join(pair)}", encoder.tokenizers, self.corpus)
        with progress(f"Encoding {split}", total, "pairs") as advance:
            for block in map_blocks(encoder, rows, self.runtime.cores):
                writer.append(block)
                advance(len(block.statuses))
        return writer


def _pictures_trained_on(written: list[Splits]) -> int:
    """How many pictures train and valid use. Those of other splits are numbered after them."""
    writers = (splits[name] for splits in written for name in TRAINED_ON if name in splits)
    return max(writer.pictures_needed for writer in writers)


def _report(data: DataFolder, given: list[TrainingCorpus], written: list[Splits]) -> dict[str, Any]:
    counts = sum((splits["train"].counts for splits in written), Counter())
    together: dict[str, Counter[str]] = {}
    for splits in written:
        for name, writer in splits.items():
            together.setdefault(name, Counter()).update(writer.report())
    shares = training_shares(data.corpora)
    return {
        "vocab_size": data.tokenizers.target.size,
        "pairs_read": counts.total(),
        "held_out": counts[PairStatus.HELD_OUT],
        "dropped": {status.name.lower(): counts[status] for status in _DROPS},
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
            for train, corpus, share in zip(given, data.corpora, shares, strict=True)
        ],
    }


def _report_drops(writer: SplitWriter, pair_filter: PairFilter, text: ParallelText) -> None:
    for status, reason in pair_filter.reasons.items():
        if count := writer.counts[status]:
            first = f"first at pair {writer.first_pair[status]:,}"
            logger.info(f"Dropped {counted(count, 'training pair')} {reason}, {first}.")
    if not writer.counts[PairStatus.KEPT]:
        raise NmtkitError(
            f"No training pair is left of {text}. "
            "Give one sentence a line, or raise --max-length or --max-ratio."
        )
