"""The tokenizers of a data folder: given, or fitted to a sample of its text."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from nmtkit.config.preparation import IMAGES, CorpusConfig, VocabularyConfig
from nmtkit.errors import NmtkitError
from nmtkit.parallel import ProgressBar, map_blocks
from nmtkit.prepare.sampling import Sample
from nmtkit.prepare.vocabulary import learn_vocabulary
from nmtkit.text.moses import Moses, count_casings, usually_lowercase
from nmtkit.text.tokenizer import SentencePieceTokenizer, Tokenizer, Tokenizers


@dataclass(frozen=True)
class TokenizerMaker:
    corpus: CorpusConfig
    vocabulary: VocabularyConfig
    bpe: Tokenizer | Tokenizers | None  # A vocabulary alone, or all of a model's steps.
    cores: int
    progress: ProgressBar

    def __post_init__(self) -> None:
        vocabulary, corpus = self.vocabulary, self.corpus
        shaped = vocabulary.vocab_size or vocabulary.model_type != VocabularyConfig.model_type
        if self.bpe and shaped:
            raise NmtkitError(
                "--bpe gives the vocabulary. Leave out --vocab-size and --model-type."
            )
        if not isinstance(self.bpe, Tokenizers):
            return
        if corpus.truecase or corpus.tokenizer != CorpusConfig.tokenizer:
            raise NmtkitError(
                "The model that --bpe names settles --tokenizer and --truecase. Leave them out."
            )
        sides = (zip(pair, self.bpe, strict=True) for pair in corpus.language_pairs)
        for language, tokenizer in chain.from_iterable(sides):
            if tokenizer.moses and language not in (tokenizer.moses.language, IMAGES):
                raise NmtkitError(
                    f"The model that --bpe names has Moses rules for {tokenizer.moses.language}, "
                    f"not {language}. Give -s and -t the model's languages."
                )

    def fit(self, sample: Sample) -> Tokenizers:
        if isinstance(self.bpe, Tokenizers):
            return self.bpe
        model = self.bpe.model if self.bpe else None
        steps, lines = [], []
        sides = list(zip(self.corpus.language_pairs[0], sample.columns()[:2], strict=True))
        for language, column in sides[1:] if self.corpus.captions else sides:
            moses, column = self._fit_moses(language, column, needs_text=model is None)
            steps.append(moses)
            lines += column
        model = model or learn_vocabulary(lines, sample, self.vocabulary, self.cores, self.progress)
        return Tokenizers(*(SentencePieceTokenizer(model, steps[side]) for side in (0, -1)))

    def _fit_moses(
        self, language: str, lines: list[str], needs_text: bool
    ) -> tuple[Moses | None, list[str]]:
        """The steps before subwords, if any, and the lines after them."""
        moses = None
        tokenize = self.corpus.tokenizer == "moses"
        if tokenize:
            moses = Moses(language, tokenize)
            if needs_text or self.corpus.truecase:
                lines = self._apply(moses, lines, f"Tokenizing {language}")
        if self.corpus.truecase:
            casings: Counter[str] = Counter()
            for block in map_blocks(count_casings, lines, self.cores):
                casings.update(block)
            words = usually_lowercase(casings)
            moses = Moses(language, tokenize, words)
            lines = self._apply(Moses(language, False, words), lines, f"Truecasing {language}")
        return moses, lines

    def _apply(self, moses: Moses, lines: list[str], label: str) -> list[str]:
        changed: list[str] = []
        with self.progress(label, len(lines), "lines") as advance:
            for block in map_blocks(moses.apply, lines, self.cores):
                changed += block
                advance(len(block))
        return changed
