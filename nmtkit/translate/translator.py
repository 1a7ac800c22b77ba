"""`nmtkit.Translator`: an engine for its models, behind a pipeline for lines of text."""

import os
import pickle
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from nmtkit.config.translation import TranslationConfig
from nmtkit.data.shards import PictureStore
from nmtkit.engine.neural import NeuralEngine
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.loading import load_model
from nmtkit.parallel import arrivals, is_live
from nmtkit.text.glossary import Dictionary, Glossary
from nmtkit.text.lines import clean_text
from nmtkit.translate.pipeline import Blocks, Pipeline, Results
from nmtkit.translate.processes import children_for, translate_in_processes
from nmtkit.translate.results import Translation
from nmtkit.translate.segments import BLOCK_LINES, languages_of, line_blocks, read_segments

Text = str | os.PathLike[str]
Model = str | os.PathLike[str] | Checkpoint
Terms = Mapping[str, str] | str | os.PathLike[str]


class Translator:
    """Translates with one model, or with a list of them as an ensemble.

    `options` are the flags of `nmtkit translate`, such as target_lang, beam or threads.
    `glossary` and `replace_unk` are each a file, or a mapping from source to target terms.
    A captioning model's lines are the paths of pictures. With `stored`, the pictures of a data
    folder, numbers there take the place of paths. Threads that call it at once share its batches.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        *,
        glossary: Glossary | Terms | None = None,
        replace_unk: Dictionary | Terms | None = None,
        stored: PictureStore | None = None,
        **options: Any,
    ) -> None:
        self.config = config = TranslationConfig.from_mapping(options)
        models = [model] if isinstance(model, str | os.PathLike | Checkpoint) else model
        languages = config.source_lang, config.target_lang
        self.checkpoints = [
            m if isinstance(m, Checkpoint) else load_model(m, *languages) for m in models
        ]
        first = self.checkpoints[0]
        terms = _table(Glossary, glossary, languages_of(first, config))
        words = _table(Dictionary, replace_unk, languages_of(first, config))
        tables = {"glossary": terms, "replace_unk": words, "stored": stored}
        self._arguments = models, tables | options
        _refuse_conflicts(self.checkpoints, config, terms, words)
        pictures = None
        if first.image_network:
            from nmtkit.vision.encoder import PictureEncoder

            pictures = PictureEncoder(first, config, stored)
        self.engine = NeuralEngine(self.checkpoints, config, phrases=terms is not None)
        self.pipeline = Pipeline(self.engine, self.checkpoints, config, terms, words, pictures)
        machine = self.engine.backend.device, config.cores
        # Processes that share a long input.
        self.children = 0 if pictures else children_for(self.checkpoints, *machine)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool of processes sends it with every task. Each process loads the models once."""
        return _rebuilt, (pickle.dumps(self._arguments),)

    def translate(
        self,
        lines: Iterable[Text],
        documents: Iterable[Hashable] | None = None,
        images: Iterable[Text] | None = None,
    ) -> list[str]:
        """The best translation of each line, perhaps given its document or its picture's path."""
        return [ranked[0].text for ranked in self._stream(lines, documents, images, live=False)]

    def stream(
        self,
        lines: Iterable[Text],
        documents: Iterable[Hashable] | None = None,
        images: Iterable[Text] | None = None,
    ) -> Iterator[list[Translation]]:
        """The `nbest` translations of each line with their scores, lazily and in order.

        A pipe or `iter(queue.get, None)` is answered as its lines come. Any other iterable is read
        some blocks ahead, on the calling thread.
        """
        return self._stream(lines, documents, images, is_live(lines))

    def translate_segments(self, blocks: Blocks, live: bool = False) -> Results:
        """For readers of other things than lines. See `Pipeline.translate`."""
        if self.children:
            return translate_in_processes(self.pipeline, blocks, live, self.children)
        return self.pipeline.translate(blocks, live)

    def _stream(
        self,
        lines: Iterable[Text],
        documents: Iterable[Hashable] | None,
        images: Iterable[Text] | None,
        live: bool,
    ) -> Iterator[list[Translation]]:
        if isinstance(lines, str):
            raise TypeError("Give a list of lines, not one string.")
        self.checkpoints[0].check_images(images is not None)
        given = {"documents": documents, "images": images}
        beside = {kind: (kind, items) for kind, items in given.items() if items is not None}
        checked = starmap(self._checked, enumerate(lines, 1))
        reads = arrivals(checked, BLOCK_LINES, BLOCK_LINES) if live else [checked]
        blocks = chain.from_iterable(map(line_blocks, reads))
        segments = read_segments(self.pipeline.directions, "lines", blocks, beside, finite=False)
        with closing(self.translate_segments(segments, live)) as translated:
            for block in translated:
                yield from block.translations

    def _checked(self, number: int, given: Text) -> str:
        line = os.fspath(given) if isinstance(given, os.PathLike) else given
        if not isinstance(line, str):
            remedy = (
                "Decode it first." if isinstance(line, bytes) else "Give a string for each line."
            )
            raise NmtkitError(f"Line {number} is {type(line).__name__}, not text. {remedy}")
        try:
            size = len(line.encode())
        except UnicodeEncodeError as error:
            raise NmtkitError(f"Line {number} holds a surrogate, which is not text.") from error
        if size > self.config.max_line_bytes:
            raise NmtkitError(f"Line {number} is longer than max_line_bytes. Split it.")
        return clean_text(line)


@lru_cache(2)
def _rebuilt(arguments: bytes) -> Translator:
    models, keywords = pickle.loads(arguments)
    return Translator(models, **keywords)


def _table[Table: (Glossary, Dictionary)](
    kind: type[Table], given: Table | Terms | None, languages: tuple[str | None, str | None]
) -> Table | None:
    if isinstance(given, str | os.PathLike):
        return kind.from_file(Path(given), "utf-8", languages)
    return kind(given) if isinstance(given, Mapping) else given


def _refuse_conflicts(
    checkpoints: Sequence[Checkpoint],
    config: TranslationConfig,
    glossary: Glossary | None,
    dictionary: Dictionary | None,
) -> None:
    """Options that do not go with each other, or with the model."""
    if glossary is not None and config.raw:
        raise NmtkitError("--raw leaves lines untouched, so it cannot apply a --glossary.")
    by_words = glossary or dictionary or config.print_alignment
    if checkpoints[0].captions and (by_words or config.pivot):
        raise NmtkitError(
            "A caption has no source text, which --glossary, --replace-unk, --pivot and "
            "--print-alignment need. `nmtkit align-viz` shows where its words looked."
        )
    if config.print_alignment and not any(each.config.attends for each in checkpoints):
        raise NmtkitError(
            "This model has no attention to an encoder, from which links are read. Leave out "
            "--print-alignment, or use another model."
        )
    if config.pivot and by_words:
        raise NmtkitError(
            "With --pivot no step has both the source and the translation, which --glossary, "
            "--replace-unk and --print-alignment need."
        )
    if dictionary and not checkpoints[0].tokenizers.target.word_level:
        raise NmtkitError(
            "This model spells every word, so --replace-unk has nothing to look up. "
            "To have terms translated your way, use --glossary."
        )
    if dictionary and config.unk != "replace":
        raise NmtkitError(f"Give a dictionary or --unk {config.unk}, not both.")
