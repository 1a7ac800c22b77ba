"""The models that `align-viz` reads, checked and made ready."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import tee

from nmtkit.align.inputs import Line
from nmtkit.config.models import TransformerConfig
from nmtkit.config.scoring import AttentionConfig
from nmtkit.config.translation import ModelUse
from nmtkit.engine.alignment import AttentionAligner
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import NmtkitError
from nmtkit.kernels.backends import choose_backend
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.loading import load_model
from nmtkit.text.languages import ANY_LANGUAGE
from nmtkit.translate.translator import Translator


class AlignmentModels:
    def __init__(
        self, name: str, reverse_name: str | None, config: AttentionConfig, translates: bool
    ) -> None:
        if config.symmetrize and not reverse_name:
            raise NmtkitError("--symmetrize needs both directions. Add --reverse-model.")
        if config.layer and reverse_name:
            raise NmtkitError("--layer shows one model's attention. Leave out --reverse-model.")
        self.names, self.config, self.translates = (name, reverse_name), config, translates
        self.checkpoint = forward = _attending(name, config.source_lang, config.target_lang)
        _check_head(forward, config)
        self.direction = forward.direction(config.source_lang, config.target_lang)
        self._sides = [(forward, self.direction)]
        if reverse_name:
            back = self.direction.target, self.direction.source
            reverse = _attending(reverse_name, *back)
            try:
                self._sides.append((reverse, reverse.direction(*back)))
            except NmtkitError as error:
                hint = " Name the source language with -s." * (back[1] == ANY_LANGUAGE)
                raise NmtkitError(f"--reverse-model {reverse_name}: {error}{hint}") from None
        # Chosen separately, so that a model's links do not depend on the other model.
        self.backends = [
            choose_backend([checkpoint.config], config.device, config.precision)
            for checkpoint, _ in self._sides
        ]

    def shows_photos(self, has_images: bool, words_only: bool) -> bool:
        """Whether attention is drawn on photos. If not, a multimodal model gets a blank picture."""
        checkpoint = self.checkpoint
        if has_images or self.translates:
            checkpoint.check_images(has_images)
        if checkpoint.captions and words_only:
            raise NmtkitError(
                "A caption has no source words to link. To see where on the photo it looked, add "
                "-o FILE.html or -o FILE.png, without --gold or --reverse-model."
            )
        on_grid = has_images and not checkpoint.config.pool_picture
        return checkpoint.captions or (on_grid and not words_only)

    @cached_property
    def aligner(self) -> AttentionAligner:
        forward, *reverse = (
            ForcedDecoder(checkpoint.model(backend.kernels()), checkpoint.input_format(direction))
            for (checkpoint, direction), backend in zip(self._sides, self.backends, strict=True)
        )
        return AttentionAligner(forward, next(iter(reverse), None), self.config)

    @cached_property
    def translator(self) -> Translator:
        return Translator(self.checkpoint, context=0, **ModelUse.values_in(self.config))

    def with_targets(self, lines: Iterable[Line]) -> Iterator[Line]:
        """The lines with the model's own translations, unless the user gave some."""
        if not self.translates:
            yield from lines
            return
        (lines, ahead), images = tee(lines), None
        if self.checkpoint.image_network and not self.checkpoint.captions:
            ahead, again = tee(ahead)
            images = (line.image for line in again)
        translated = self.translator.stream((line.source for line in ahead), images=images)
        for ranked, line in zip(translated, lines, strict=True):
            yield line._replace(target=ranked[0].text)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker process loads the models itself."""
        return AlignmentModels, (*self.names, self.config, self.translates)


def _attending(name: str, source: str | None, target: str | None) -> Checkpoint:
    checkpoint = load_model(name, source, target)
    if checkpoint.captions and checkpoint.config.pool_picture:
        raise NmtkitError(
            f"{name} reads a picture as one vector, so it looks nowhere in particular. "
            "Use a model that reads the grid, such as show-attend-tell."
        )
    if not checkpoint.config.attends:
        raise NmtkitError(
            f"{name} has no attention to an encoder, so there is nothing to show. "
            "Use a model that has it, such as rnnsearch or transformer-tiny."
        )
    return checkpoint


def _check_head(checkpoint: Checkpoint, config: AttentionConfig) -> None:
    model = checkpoint.config
    counts = (model.decoder_layers, model.heads) if isinstance(model, TransformerConfig) else (1, 1)
    for name, count in zip(("layer", "head"), counts, strict=True):
        if (getattr(config, name) or 1) > count:
            raise NmtkitError(f"--{name} must be at most {count} for this model.")
