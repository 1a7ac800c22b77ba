"""Into which language each line goes, and what a sentence needs to get there."""

from collections.abc import Sequence

from nmtkit.checkpoint import Checkpoint
from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.forced.alignment import Aligner
from nmtkit.forced.teacher import Teacher
from nmtkit.models.families import Model
from nmtkit.plural import counted
from nmtkit.text.dictionary import Dictionary
from nmtkit.text.languages import USUAL_SOURCE, Direction, split_tag, tag_of
from nmtkit.text.spans import is_unspaced
from nmtkit.translation.blocks import Block
from nmtkit.translation.tasks import Setting
from nmtkit.translation.unknown_words import WordWriter


class Router:
    """With a pivot, a line's direction is the second leg of its way."""

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        models: Sequence[Model],
        config: TranslationConfig,
        dictionary: Dictionary | None,
    ) -> None:
        self.config, self._dictionary = config, dictionary
        self._checkpoint = checkpoint = checkpoints[0]
        members = zip(checkpoints, models, strict=True)
        self._watched, self._model = max(members, key=lambda member: member[0].config.attends)
        self.context = _context(checkpoints, config)
        self._directions: dict[str | None, Direction] = {}
        self._settings: dict[Direction | None, Setting] = {}
        self._tagged = checkpoint.targets if checkpoint.targets[1:] else []
        self.to_pivot = None
        if config.pivot:
            self.to_pivot = checkpoint.direction(config.source_lang, config.pivot)
        try:
            self.default: Direction | None = self._towards(config.target_lang)
        except NmtkitError:
            if config.target_lang or not self._tagged:
                raise
            self.default = None  # Every line may yet name its own.

    @property
    def sources(self) -> list[str]:
        """The languages that the input may be in."""
        if self.config.source_lang and (first := self.to_pivot or self.default):
            return [first.source]
        read = dict.fromkeys(each.source for each in self._checkpoint.directions)
        return [self.config.source_lang] if self.config.source_lang else [*read] or [USUAL_SOURCE]

    def directed(self, block: Block) -> Block:
        """With each line's direction, and without the tags that chose them."""
        lines, directions = list(block.lines), [self.default] * len(block.lines)
        for index, line in enumerate(block.lines if self._tagged else ()):
            target, lines[index] = split_tag(line, self._tagged)
            try:
                if target or (line.strip() and not self.default):
                    directions[index] = self._towards(target)
            except NmtkitError as error:
                hint = "" if target else f" A line may also begin with {tag_of(self._tagged[0])}."
                raise NmtkitError(f"Line {block.first + index + 1}: {error}{hint}") from None
        return block._replace(lines=lines, directions=directions)

    def setting(self, direction: Direction | None) -> Setting:
        if direction and direction not in self._settings:
            self._settings[direction] = self._setting(direction)
        return self._settings[direction]

    def _towards(self, target: str | None) -> Direction:
        if target not in self._directions:
            source = self.config.pivot or self.config.source_lang
            self._directions[target] = self._checkpoint.direction(source, target)
        return self._directions[target]

    def _setting(self, direction: Direction) -> Setting:
        config, checkpoint, tokenizers = self.config, self._checkpoint, self._checkpoint.tokenizers
        teacher = Teacher(self._watched, direction, self._model)
        aligner = Aligner(teacher) if self._watched.config.attends else None
        by_word = tokenizers.target.word_level
        return Setting(
            config,
            tokenizers,
            checkpoint.prompt(direction),
            checkpoint.start(direction),
            aligner,
            WordWriter(tokenizers, aligner, config, self._dictionary) if by_word else None,
            not is_unspaced(direction.target),
            self.context,
            checkpoint.max_window_length,
        )


def _context(checkpoints: Sequence[Checkpoint], config: TranslationConfig) -> int:
    trained = min(checkpoint.context for checkpoint in checkpoints)
    context = trained if config.context is None else config.context
    if context > trained:
        raise NmtkitError(
            f"This model was trained to read {counted(trained, 'earlier sentence')}, so it cannot "
            f"take --context {context}. Train one after `nmtkit preprocess --context {context}`."
        )
    if context and config.pivot:
        raise NmtkitError("--pivot reads no context. Add --context 0, or pipe two commands.")
    return context
