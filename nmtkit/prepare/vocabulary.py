"""Fitting Moses steps and a lossless SentencePiece model to a sample of text."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from nmtkit.config.preparation import IMAGES, CorpusConfig, VocabularyConfig
from nmtkit.errors import NmtkitError
from nmtkit.files import refuse_overwriting, staged
from nmtkit.parallel import map_blocks
from nmtkit.prepare.sampling import Sample
from nmtkit.terminal import progress
from nmtkit.text.lines import input_name, is_standard_stream, read_blocks
from nmtkit.text.moses import Moses, count_casings, usually_lowercase
from nmtkit.text.tokenizer import Tokenizer, Tokenizers

# Bytes of text and the vocabulary that suits them. Sizes between are interpolated.
_SIZE_FOR_BYTES = {1e4: 500, 4e6: 8000, 1e8: 16000, 1e9: 32000}
_SPECIAL_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
_SPECIAL = 3
_RESERVED = _SPECIAL + 256  # With the bytes.
# The trainer skips long lines and aborts on a very long word, so lines go in by parts.
_PART_CHARACTERS = 4096
# The protocol buffer `trainer_spec { num_threads: 1 }`.
_ONE_THREAD = b"\x12\x03\x80\x01\x01"


logger = logging.getLogger(__name__)


def train_bpe(
    paths: Sequence[Path], output: Path, config: VocabularyConfig, encoding: str, cores: int
) -> dict[str, Any]:
    """Learn one vocabulary for all the files, write it to `output`, and return a report."""
    refuse_overwriting(paths, [output])
    _check_output(output)
    sample = Sample(config.sample_mb)
    with progress("Reading") as advance:
        for path in paths:
            for lines in read_blocks(path, encoding):
                sample.add(lines)
                advance(len(lines))
    (lines,) = sample.columns()
    if not any(lines):
        raise NmtkitError(f"There is no text in {', '.join(map(input_name, paths))} to learn from.")
    model = learn_vocabulary(lines, sample, config, cores)
    with staged(output) as partial:
        partial.write_bytes(model)
    return {
        "model": str(output),
        "model_type": config.model_type,
        "vocab_size": len(SentencePieceProcessor(model_proto=model)),
        "lines": sample.rows_seen,
        "lines_sampled": len(lines),
    }


def _check_output(output: Path) -> None:
    """Refuse to overwrite text. In `train-bpe -o train.*`, the shell makes a text the output."""
    remedy = "Give -o a file name such as bpe.model."
    if is_standard_stream(output):
        raise NmtkitError(f"{output} is not a file. {remedy}")
    if output.is_file() and output.stat().st_size:
        try:
            SentencePieceProcessor(model_file=str(output))
        except (OSError, RuntimeError, ValueError) as error:
            raise NmtkitError(
                f"{output} is not a SentencePiece model and would be overwritten. {remedy}"
            ) from error


def check_given_tokenizer(
    given: Tokenizer | Tokenizers, corpus: CorpusConfig, vocabulary: VocabularyConfig
) -> None:
    """Refuse options that contradict --bpe, which is a vocabulary or a model's tokenizers."""
    if vocabulary.vocab_size or vocabulary.model_type != VocabularyConfig.model_type:
        raise NmtkitError("--bpe gives the vocabulary. Leave out --vocab-size and --model-type.")
    if not isinstance(given, Tokenizers):
        return
    if corpus.truecase or corpus.tokenizer != CorpusConfig.tokenizer:
        raise NmtkitError(
            "The model that --bpe names settles --tokenizer and --truecase. Leave them out."
        )
    sides = (zip(pair, given, strict=True) for pair in corpus.language_pairs)
    for language, tokenizer in chain.from_iterable(sides):
        if tokenizer.moses and language not in (tokenizer.moses.language, IMAGES):
            raise NmtkitError(
                f"The model that --bpe names has Moses rules for {tokenizer.moses.language}, "
                f"not {language}. Give -s and -t the model's languages."
            )


def fit_moses(
    language: str, lines: list[str], config: CorpusConfig, cores: int
) -> tuple[Moses | None, list[str]]:
    """The Moses steps that `config` asks for, if any, and the lines with them applied."""

    def apply(moses: Moses, label: str) -> list[str]:
        changed: list[str] = []
        with progress(f"{label} {language}", len(lines)) as advance:
            for block in map_blocks(moses.apply, lines, cores):
                changed += block
                advance(len(block))
        return changed

    tokenize, words = config.tokenizer == "moses", None
    if tokenize and lines:
        lines = apply(Moses(language, tokenize), "Tokenizing")
    if config.truecase:
        casings: Counter[str] = Counter()
        for block in map_blocks(count_casings, lines, cores):
            casings.update(block)
        words = usually_lowercase(casings)
        lines = apply(Moses(language, False, words), "Truecasing")
    return Moses(language, tokenize, words) if tokenize or config.truecase else None, lines


def learn_vocabulary(
    lines: list[str], sample: Sample, config: VocabularyConfig, cores: int
) -> bytes:
    """A serialized model for `lines`, which are the text of `sample` ready for subwords."""
    if (kept := len(sample.columns()[0])) < sample.rows_seen:
        logger.info(
            f"Learning from a random sample of {kept:,} of the {sample.rows_seen:,} lines "
            f"(--sample-mb {config.sample_mb:g})."
        )
    wanted = config.vocab_size or _suitable_size(lines, sample.estimated_bytes(), config.model_type)
    with progress("Learning the vocabulary"):
        try:
            processor = _train(lines, config.model_type, wanted, cores, coverage=1.0)
        except _TooSmall:
            processor = _train(lines, config.model_type, wanted, cores, coverage=0.9995)
            logger.info("Not every character fits in the vocabulary; the rarest are left to bytes.")
    if config.vocab_size and len(processor) < wanted:
        logger.info(
            f"The text is too small for {wanted:,} pieces; "
            f"the vocabulary shrinks to {len(processor):,}."
        )
    return processor.serialized_model_proto()


def _suitable_size(lines: list[str], corpus_bytes: float, model_type: str) -> int:
    known_bytes, known_sizes = np.log(list(_SIZE_FOR_BYTES.items())).T
    size = np.exp(np.interp(np.log(corpus_bytes), known_bytes, known_sizes))
    if model_type == "word":
        # A model learns to use the unknown token only if some of its training words are unknown.
        repeated = sum(count > 1 for count in _word_counts(lines).values())
        return min(500 * round(2 * size / 500), _SPECIAL + max(repeated, 1))
    # Thousands of Chinese or Japanese characters must leave as much room for longer pieces.
    alphabet = set("".join(lines[:: len(lines) // 20_000 + 1]))
    return max(500 * round(size / 500), _RESERVED + 2 * (len(alphabet) + 1))


def _train(
    lines: list[str], model_type: str, size: int, cores: int, coverage: float
) -> SentencePieceProcessor:
    byte_fallback = model_type != "word"
    written = io.BytesIO()
    # The others learn the same from counted words as from lines, in much less time and memory.
    by_word = model_type != "unigram"
    settings = {
        "sentence_iterator": _counted_words(lines) if by_word else _parts(lines),
        "input_format": "tsv" if by_word else "text",
        "model_writer": written,
        "model_type": model_type,
        "vocab_size": size,
        "hard_vocab_limit": False,
        "byte_fallback": byte_fallback,
        "character_coverage": coverage,
        "normalization_rule_name": "identity",
        "max_sentence_length": 4 * _PART_CHARACTERS,
        "num_threads": min(cores, 128),
        "minloglevel": 2,
        **_SPECIAL_IDS,
    }
    try:
        with ThreadPool(1) as pool:  # The main thread stays free to answer Ctrl-C.
            pool.apply(SentencePieceTrainer.train, kwds=settings)
    except RuntimeError as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise _TooSmall(size, int(needed[1])) from error
        if byte_fallback and size <= _RESERVED:
            raise _TooSmall(size, _RESERVED + 1) from error
        raise NmtkitError(f"SentencePiece cannot learn from this text: {error}") from error
    # A model records its trainer's thread count, which would change the fingerprint.
    # In a protocol buffer the later value of a field wins.
    return SentencePieceProcessor(model_proto=written.getvalue() + _ONE_THREAD)


class _TooSmall(NmtkitError):
    def __init__(self, size: int, needed: int) -> None:
        super().__init__(
            f"A vocabulary of {size:,} has no room for the 256 bytes and this text's characters. "
            f"Give --vocab-size {needed} or more."
        )


def _word_counts(lines: list[str]) -> Counter[str]:
    return Counter(chain.from_iterable(map(str.split, lines)))


def _counted_words(lines: list[str]) -> Iterator[str]:
    counts = _word_counts(lines).items()
    return (f"{part}\t{count}" for word, count in counts for part in _parts([word]))


def _parts(lines: list[str]) -> Iterator[str]:
    for line in lines:
        for start in range(0, len(line) or 1, _PART_CHARACTERS):
            yield line[start : start + _PART_CHARACTERS]
