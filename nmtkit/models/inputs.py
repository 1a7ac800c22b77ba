"""What a model reads of a sentence pair: one layout for training, search and forced passes.

    encoder:  picture cells, prompt, earlier sources, source
    decoder:  start token or language tag, earlier targets, target

Each sentence ends in an end token. A model without an encoder reads the first row in its decoder,
after the start token, and is not trained to predict it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.kernels.interface import IGNORED, Features, Ints, Packed
from nmtkit.text.documents import Context
from nmtkit.text.languages import Direction
from nmtkit.text.tokenizer import Tokenizers


class TokenPair(NamedTuple):
    """Ids as the tokenizers give them, without prompt or end token."""

    source: Sequence[int]
    target: Sequence[int] = ()
    # Earlier sentences on each side, with their end tokens.
    earlier_source: Sequence[int] = ()
    earlier_target: Sequence[int] = ()
    picture: Features | None = None  # Its cells. Without them, a picture model sees a blank.


class ModelInput(NamedTuple):
    """A batch as a model takes it."""

    sources: Packed
    decoder_inputs: Packed
    labels: Ints  # For each of the decoder's inputs.

    @property
    def target_tokens(self) -> int:
        return int(np.count_nonzero(self.labels != IGNORED))


class InputFormat(NamedTuple):
    """How a checkpoint is asked for one direction."""

    direction: Direction
    tokenizers: Tokenizers
    prompt: list[int]  # With the tokens of a picture's cells.
    start_id: int
    has_encoder: bool
    max_window_length: int  # Of a source with its context.

    @property
    def max_length(self) -> int:
        """Of either side of any pair that is sure to fit, with its end token."""
        return (MAX_POSITIONS - len(self.prompt)) // (1 if self.has_encoder else 2)

    def lengths(self, pair: TokenPair) -> tuple[int, int]:
        """How many tokens the encoder and the decoder read."""
        source = len(self.prompt) + len(pair.earlier_source) + len(pair.source) + 1
        target = 1 + len(pair.earlier_target) + len(pair.target)
        return (source, target) if self.has_encoder else (0, source + target)

    def with_context(
        self, pair: TokenPair, context: Context, max_bytes: int, further_tokens: int = 0
    ) -> TokenPair:
        """After as many earlier sentences as leave room for `further_tokens` of the target."""
        for texts in reversed(context):
            source, target = (
                [*tokenizer.encode([text])[0], tokenizer.end_id, *later]
                for tokenizer, text, later in zip(self.tokenizers, texts, pair[2:4], strict=True)
            )
            longer = pair._replace(earlier_source=source, earlier_target=target)
            max_bytes -= len(texts[0].encode())
            if (
                max_bytes < 0
                or len(source) + len(pair.source) >= self.max_window_length
                or self.lengths(longer)[1] + further_tokens > MAX_POSITIONS
            ):
                break
            pair = longer
        return pair


def pack(formats: Sequence[InputFormat], pairs: Sequence[TokenPair]) -> ModelInput:
    """Each pair in its own format. With an empty target, the decoder reads just its prompt."""
    source_end, target_end = (tokenizer.end_id for tokenizer in formats[0].tokenizers)
    sources = Packed.of([[*pair.earlier_source, *pair.source, source_end] for pair in pairs])
    targets = Packed.of([[*pair.earlier_target, *pair.target, target_end] for pair in pairs])
    pictures = None
    if given := [pair.picture for pair in pairs if pair.picture is not None]:
        blank = np.zeros_like(given[0])
        pictures = np.stack([blank if pair.picture is None else pair.picture for pair in pairs])
    return assemble(formats, sources, targets, pictures)


def assemble(
    formats: Sequence[InputFormat], sources: Packed, targets: Packed, pictures: Features | None
) -> ModelInput:
    """From sentences as shards hold them: with end tokens, and joined to any earlier ones."""
    if any(prompts := [each.prompt for each in formats]):
        sources = sources.after(prompts)
    if pictures is not None:
        sources = sources.with_cells(pictures)
    labels = targets.ids
    if not formats[0].has_encoder:
        targets = targets.after(
            [ids.tolist() for ids in np.split(sources.ids, sources.offsets[1:-1])]
        )
        is_source = targets.positions < sources.lengths.repeat(targets.lengths)
        labels, sources = np.where(is_source, IGNORED, targets.ids), Packed.of([()] * len(formats))
    inputs = np.roll(targets.ids, 1)
    inputs[targets.offsets[:-1]] = [each.start_id for each in formats]
    return ModelInput(sources, Packed(inputs, targets.offsets), labels)
