"""What training does to a model's input: checks it, divides it among cores, and pads it."""

from itertools import pairwise

import numpy as np

from nmtkit.config.models import ModelConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import IGNORED, Packed
from nmtkit.models.inputs import ModelInput

# Padding is added as several sentences: one long one would add steps to a recurrent model.
_FEWEST_FILLERS = 4
_FILLER_LENGTH = 32


class Pairs(ModelInput):
    def check(self, config: ModelConfig) -> None:
        """Refuse ids outside the vocabulary, since the tuned kernels do not check their indices."""
        targets = np.append(self.decoder_inputs.ids, self.labels[self.labels != IGNORED])
        sides = (self.sources.ids, config.source_vocab_size), (targets, config.target_vocab_size)
        if any(ids.min(initial=0) < 0 or ids.max(initial=0) >= size for ids, size in sides):
            raise NmtkitError(
                "The data holds a token outside its vocabulary, so its folder is damaged. "
                "Run `nmtkit preprocess` again."
            )

    def split(self, count: int) -> list["Pairs"]:
        """Up to `count` runs of sentences, with about equally many tokens."""
        before = self.sources.offsets + self.decoder_inputs.offsets
        shares = np.linspace(0, before[-1], count + 1)
        bounds = np.unique(np.abs(before - shares[:, None]).argmin(axis=1))
        return [self._between(first, end) for first, end in pairwise(bounds)]

    def _between(self, first: int, end: int) -> "Pairs":
        def cut(sentences: Packed) -> Packed:
            offsets = sentences.offsets[first : end + 1]
            tokens = slice(offsets[0], offsets[-1])
            features = None if sentences.features is None else sentences.features[tokens]
            return Packed(sentences.ids[tokens], offsets - offsets[0], features)

        labels = cut(self.decoder_inputs._replace(ids=self.labels))
        return Pairs(cut(self.sources), cut(self.decoder_inputs), labels.ids)

    def for_passes(self, passes: int, multiple: int) -> "Pairs":
        """The sentences `passes` times, with unlabelled ones up to a `multiple` of tokens."""
        count = max(_FEWEST_FILLERS, multiple // _FILLER_LENGTH)

        def extend(sentences: Packed) -> Packed:
            filler = np.zeros(count + -(len(sentences.ids) + count) % multiple, np.int32)
            added = (len(filler) + np.arange(count)) // count
            lengths = np.tile(np.append(sentences.lengths, added), passes)
            ids = np.tile(np.append(sentences.ids, filler), passes)
            if (features := sentences.features) is not None:
                blank = np.zeros((len(filler), features.shape[1]), features.dtype)
                features = np.concatenate([features, blank] * passes)
            return Packed(ids, np.append(0, lengths).cumsum(dtype=np.int32), features)

        inputs = extend(self.decoder_inputs)
        labels = np.full(len(inputs.ids) // passes, IGNORED, np.int32)
        labels[: len(self.labels)] = self.labels
        return Pairs(extend(self.sources), inputs, labels)
