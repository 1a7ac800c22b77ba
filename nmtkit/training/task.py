"""What a run learns: a model to start from, the data, and how the two fit together."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nmtkit.checkpoint import Checkpoint, Direction
from nmtkit.config.model import MAX_POSITIONS, PRESETS, TransformerConfig
from nmtkit.config.training import DEFAULT_PRESET, ModelChoice
from nmtkit.data.batches import Batch
from nmtkit.data.manifest import Corpus, DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Ints, Packed

# A model is trusted with sources a little longer than all but the rarest that it has seen.
TRUSTED_QUANTILE = 0.999
TRUSTED_MARGIN = 1.25


class Example(NamedTuple):
    """A batch as the learner takes it."""

    sources: Packed
    decoder_inputs: Packed
    labels: Ints


@dataclass(frozen=True)
class Task:
    data: DataFolder
    model: Checkpoint  # Without weights if it is new.
    prompt: list[int]

    @classmethod
    def of(cls, data: DataFolder, model: Checkpoint) -> Self:
        [direction] = model.directions
        return cls(data, model, model.tokenizers.source.encode([direction.prompt])[0])

    @property
    def corpus(self) -> Corpus:
        return self.data.corpora[0]

    @property
    def max_length(self) -> int:
        """Of a stored sentence that the model can take."""
        return MAX_POSITIONS - len(self.prompt)

    def example(self, batch: Batch) -> Example:
        ids, offsets = batch.source.gather(batch.indices)
        if self.prompt:
            places = np.repeat(offsets[:-1], len(self.prompt))
            ids = np.insert(ids, places, np.tile(self.prompt, len(batch.indices)))
            offsets = offsets + len(self.prompt) * np.arange(len(offsets), dtype=np.int32)
        labels, label_offsets = batch.target.gather(batch.indices)
        inputs = np.roll(labels, 1)
        inputs[label_offsets[:-1]] = self.model.start_id
        return Example(Packed(ids, offsets), Packed(inputs, label_offsets), labels)

    def trusting(self, sample: list[Batch]) -> Self:
        """With the longest source set that training on pairs like `sample` prepares for."""
        if not sample:
            raise NmtkitError(
                f"{self.data.path} has no training pairs of at most {self.max_length:,} tokens. "
                "Split the text into sentences and run `nmtkit preprocess` again."
            )
        lengths = np.concatenate([batch.source.lengths[batch.indices] for batch in sample])
        trusted = min(int(TRUSTED_MARGIN * np.quantile(lengths, TRUSTED_QUANTILE)), self.max_length)
        longest = max(trusted, self.model.max_source_length)
        return replace(self, model=replace(self.model, max_source_length=longest))


def first_model(data: DataFolder, choice: ModelChoice) -> Checkpoint:
    """The model with which a new run starts."""
    if len(data.corpora) != 1:
        raise NmtkitError(f"{data.path} has {len(data.corpora)} corpora; training takes one.")
    direction = Direction(data.corpora[0].source_lang, data.corpora[0].target_lang)
    if choice.finetune_from_model:
        return _pretrained(choice.finetune_from_model, data, choice, direction)
    source, target = data.tokenizers
    shape: dict[str, Any] = PRESETS[DEFAULT_PRESET] | choice.sizes
    config = TransformerConfig(
        source_vocab_size=source.size,
        target_vocab_size=target.size,
        share_embeddings=data.tokenizers.shared,
        **shape,
    )
    return Checkpoint(config, {}, data.tokenizers, (direction,), target.end_id, 0)


def differences(model: Checkpoint, data: DataFolder, choice: ModelChoice) -> list[str]:
    """How an existing model differs from what the data and the flags ask for."""
    sizes = asdict(model.config)
    found = [
        f"--{name.replace('_', '-')} is {sizes[name]} there and {size} here"
        for name, size in choice.sizes.items()
        if sizes[name] != size
    ]
    sides = zip(model.tokenizers._fields, model.tokenizers, data.tokenizers, strict=True)
    return found + [
        f"the {side} tokenizer is not that of {data.path}"
        for side, own, other in sides
        if own.fingerprint != other.fingerprint
    ]


def _pretrained(
    name: str, data: DataFolder, choice: ModelChoice, direction: Direction
) -> Checkpoint:
    from nmtkit.importers.locate import load_model

    model = load_model(name)
    if found := differences(model, data, choice):
        raise NmtkitError(
            f"{name} cannot be fine-tuned so: {'; '.join(found)}. Leave out the size flags, and "
            f"prepare the data with the model's own tokenizer (`nmtkit preprocess --bpe {name}`)."
        )
    known = [each for each in model.directions if each[:2] == direction[:2]]
    return replace(model, directions=(known[0] if known else direction,))
