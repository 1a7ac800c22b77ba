"""Into which language each line goes, and with how much context."""

from collections.abc import Sequence

from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.languages import ANY_LANGUAGE, USUAL_SOURCE, Direction, split_tag, tag_of


class Directions:
    """With a pivot, a line's direction is the second leg of its way."""

    def __init__(self, checkpoints: Sequence[Checkpoint], config: TranslationConfig) -> None:
        self._config, (self._checkpoint, *self._others) = config, checkpoints
        self.context = _context(checkpoints, config)  # The most earlier sentences to read.
        self._known: dict[str | None, Direction] = {}
        self._tagged = self._checkpoint.targets if self._checkpoint.targets[1:] else []
        self.to_pivot = None
        if config.pivot:
            self.to_pivot = self._checkpoint.direction(config.source_lang, config.pivot)
        try:
            self.default: Direction | None = self._towards(config.target_lang)
        except NmtkitError:
            if config.target_lang or not self._tagged:
                raise
            self.default = None  # Every line may yet name its own.

    @property
    def sources(self) -> list[str]:
        """The languages that the input may be in."""
        given = self._config.source_lang
        if given and (first := self.to_pivot or self.default):
            return [first.source]
        read = dict.fromkeys(each.source for each in self._checkpoint.directions)
        return [given] if given else [*read] or [USUAL_SOURCE]

    def of_line(self, line: str) -> tuple[Direction | None, str]:
        """Its direction, and the line without the tag that chose it."""
        target, text = split_tag(line, self._tagged) if self._tagged else (None, line)
        if not target and (self.default or not line.strip()):
            return self.default, text
        try:
            return self._towards(target), text
        except NmtkitError as error:
            hint = "" if target else f" A line may also begin with {tag_of(self._tagged[0])}."
            raise NmtkitError(f"{error}{hint}") from None

    def finished_in(self, direction: Direction | None) -> list[str]:
        """The languages of text that this leg has no need to translate."""
        legs = [direction, self.default] if direction == self.to_pivot else [direction]
        return [leg.target for leg in legs if leg] if direction else []

    def _towards(self, target: str | None) -> Direction:
        if target not in self._known:
            source = self._config.pivot or self._config.source_lang
            direction = self._checkpoint.direction(source, target)
            for other in self._others:
                _refuse_other_direction(direction, other)
            self._known[target] = direction
        return self._known[target]


def languages_of(model: Checkpoint, config: TranslationConfig) -> tuple[str | None, str | None]:
    """The source and the target language, as far as the flags and the model settle them."""
    source, target = config.source_lang, config.target_lang
    sources, targets = (
        {each[side] for each in model.directions} - {ANY_LANGUAGE} for side in (0, 1)
    )
    return (
        source or (sources.pop() if len(sources) == 1 else None),
        target or (targets.pop() if len(targets) == 1 else None),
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
