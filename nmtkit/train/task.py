"""What a run learns: a model to start from, the data, and how the two fit together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nmtkit.data.batches import Batch
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Packed
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.embeddings import cells_of
from nmtkit.models.inputs import InputFormat, ModelInput, assemble

# `translate` splits a source that is longer than this quantile of training sources, times a margin.
LENGTH_QUANTILE = 0.999
LENGTH_MARGIN = 1.25


@dataclass(frozen=True)
class TrainingTask:
    data: DataFolder
    model: Checkpoint  # Without weights if it is new.

    @cached_property
    def formats(self) -> list[InputFormat]:
        """How the model is asked for each corpus's language pair."""
        by_pair = {direction[:2]: direction for direction in self.model.directions}
        return [self.model.input_format(by_pair[each.languages]) for each in self.data.corpora]

    @property
    def max_length(self) -> int:
        """The longest stored sentence that the model can take, in tokens."""
        return min(each.max_length for each in self.formats)

    @cached_property
    def views_in_epoch(self) -> float:
        """How often an epoch shows each source: a picture comes once for each of its captions."""
        splits = [corpus.splits["train"] for corpus in self.data.corpora]
        highest = [int(split.pictures.values.max()) for split in splits if split.pictures]
        return max(1, sum(map(len, splits)) / (max(highest) + 1)) if highest else 1

    def example(self, batch: Batch) -> ModelInput:
        formats = [self.formats[corpus] for corpus in batch.corpora[batch.indices].tolist()]
        sources, targets = (Packed(*s.gather(batch.indices)) for s in (batch.source, batch.target))
        pictures = None
        if self.data.pictures and batch.pictures is not None:
            grids = self.data.pictures.grids(batch.pictures[batch.indices])
            pictures = cells_of(self.model.config, grids)
        return assemble(formats, sources, targets, pictures)

    def with_source_limit(self, sample: list[Batch]) -> Self:
        """The task with the model's `max_source_length` set from the lengths in `sample`."""
        if not sample:
            raise NmtkitError(
                f"{self.data.path} has no training pairs of at most {self.max_length:,} tokens. "
                "Split the text into sentences and run `nmtkit preprocess` again."
            )
        if self.model.captions:
            sample = [batch.swapped() for batch in sample]
        # Counted between end tokens, since a window of context holds several sentences.
        ids = np.concatenate([batch.source.gather(batch.indices)[0] for batch in sample])
        lengths = np.diff(np.flatnonzero(ids == ids[-1]), prepend=-1)
        limit = min(int(LENGTH_MARGIN * np.quantile(lengths, LENGTH_QUANTILE)), self.max_length)
        longest = max(limit, self.model.max_source_length)
        return replace(self, model=replace(self.model, max_source_length=longest))
