"""Into which language each line goes, and what a sentence needs to get there."""

from collections.abc import Sequence
from pathlib import Path

from nmtkit.checks.checker import Checker
from nmtkit.config.translation import TranslationConfig
from nmtkit.engine.alignment import Aligner
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.engine.neural import Engine
from nmtkit.errors import NmtkitError, counted
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.glossary import Dictionary
from nmtkit.text.languages import (
    ANY_LANGUAGE,
    USUAL_SOURCE,
    Direction,
    closest,
    locale_of,
    split_tag,
    tag_of,
)
from nmtkit.translate.blocks import Block
from nmtkit.translate.drafts import Drafter
from nmtkit.translate.repair import Repairer
from nmtkit.translate.sentence import Setting
from nmtkit.translate.unknown_words import LetterFiller, WordWriter


class Router:
    """With a pivot, a line's direction is the second leg of its way."""

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        engine: Engine,
        config: TranslationConfig,
        dictionary: Dictionary | None,
    ) -> None:
        self.config, self._dictionary = config, dictionary
        self._checkpoint = checkpoint = checkpoints[0]
        self._others, self._adjustable = checkpoints[1:], engine.adjustable
        members = zip(checkpoints, engine.models, strict=True)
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

    def finished_in(self, direction: Direction | None) -> list[str]:
        """The languages of text that this leg has no need to translate."""
        legs = [direction, self.default] if direction == self.to_pivot else [direction]
        return [leg.target for leg in legs if leg] if direction else []

    def setting(self, direction: Direction | None) -> Setting:
        if direction and direction not in self._settings:
            self._settings[direction] = self._setting(direction)
        return self._settings[direction]

    def _towards(self, target: str | None) -> Direction:
        if target not in self._directions:
            source = self.config.pivot or self.config.source_lang
            direction = self._checkpoint.direction(source, target)
            for other in self._others:
                _refuse_other_direction(direction, other)
            self._directions[target] = direction
        return self._directions[target]

    def _setting(self, direction: Direction) -> Setting:
        config, checkpoint, tokenizers = self.config, self._checkpoint, self._checkpoint.tokenizers
        teacher = ForcedDecoder(self._watched, direction, self._model)
        aligner = Aligner(teacher) if self._watched.config.attends else None
        filler = None if config.raw else LetterFiller(teacher, direction.target)
        repairs = config.repair and not config.raw
        drafter = Drafter(
            tokenizers.target,
            Checker(direction.source, direction.target, checkpoint.targets),
            WordWriter(tokenizers, aligner, config, self._dictionary)
            if tokenizers.target.word_level
            else None,
            filler if filler and filler.letters else None,
            repairs,
        )
        scorer = None if checkpoint.image_network else teacher
        wants_best = config.candidates == 1 and not config.sampling
        return Setting(
            config,
            tokenizers,
            checkpoint.prompt(direction),
            checkpoint.start(direction),
            aligner,
            drafter,
            Repairer(tokenizers, drafter, scorer, direction.target, self._adjustable)
            if repairs and wants_best
            else None,
            direction.target,
            self.context,
            checkpoint.max_window_length,
        )


def refuse_other_data(data: Path, languages: tuple[str, str], router: Router) -> None:
    """A flag may ask for another pair, and a code such as `src` says nothing."""
    config, direction = router.config, router.to_pivot or router.default
    if not direction:
        return
    flags = config.source_lang, config.target_lang or config.pivot
    for flag, own, held in zip(flags, direction, languages, strict=False):
        is_named = locale_of(own) and locale_of(held)
        if not flag and is_named and not closest(held, [own], reading=True):
            raise NmtkitError(
                f"{data} holds {'-'.join(languages)}, and the model translates "
                f"{'-'.join(direction[:2])}. Use the model's own data, or give the text to -i."
            )


def _refuse_other_direction(direction: Direction, member: Checkpoint) -> None:
    source = None if direction.source == ANY_LANGUAGE else direction.source
    try:
        own = member.direction(source, direction.target)
    except NmtkitError as error:
        raise NmtkitError(
            f"The models of an ensemble must share their languages. {error}"
        ) from None
    if (own.prompt, own.start) != (direction.prompt, direction.start):
        raise NmtkitError("The models of an ensemble must be asked for a language in the same way.")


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
