"""The neural engine: models made ready for a device, and searches sized to suit them."""

import gc
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.translation import SearchConfig, TranslationConfig
from nmtkit.engine.alignment import AttentionAligner
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.engine.interface import Callback, Found
from nmtkit.engine.workers import Workers
from nmtkit.errors import NmtkitError
from nmtkit.kernels.backends import Backend, choose_backend
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.inputs import InputFormat
from nmtkit.models.stepping import Model, stepping
from nmtkit.models.transformer import Transformer
from nmtkit.search.distributions import Ensemble
from nmtkit.search.interface import Request, Steps
from nmtkit.search.search import Search, ShrinkingSearch
from nmtkit.search.state import Capacity
from nmtkit.search.token_filter import TokenFilter
from nmtkit.text.tokenizer import Tokenizer

# Numbers in one worker's cache if every sentence ran to its limit. A fifth of it is usual.
_CPU_CACHE_BUDGET = 1 << 28
# A GPU's memory is taken at once. A worker gets no more than usual sentences would reserve.
_GPU_BYTES_PER_CACHED_NUMBER = 32
_GPU_ENTRIES_PER_ROW = 256
# Hypotheses in a worker's full beams. Fewer wait for weights; more overflow a CPU's caches.
_CPU_ROWS, _GPU_ROWS = 288, 4096
# A GPU computes one worker's step while the others advance their searches.
_GPU_WORKERS = 3
# A narrower model gets more of them on a CPU, or its workers would mostly be trading the GIL.
_USUAL_WIDTH, _MOST_GROWTH = 512, 4


class NeuralEngine:
    """An `Engine` over one model or an ensemble. Requests with equal options share its batches.

    `phrases` says whether requests will need to have some, even if a GPU has little room for that.
    """

    def __init__(
        self, checkpoints: Sequence[Checkpoint], config: TranslationConfig, phrases: bool = False
    ) -> None:
        if len(set(map(_pictures_read, checkpoints))) > 1:
            raise NmtkitError(
                "The models of an ensemble must read the same pictures, all pooled or none."
            )
        if len(set(map(_vocabulary, checkpoints))) > 1:
            raise NmtkitError("The models of an ensemble must have the same tokenizers.")
        if len({checkpoint.config.has_encoder for checkpoint in checkpoints}) > 1:
            raise NmtkitError("The models of an ensemble must all have an encoder, or none.")
        shapes = [checkpoint.config for checkpoint in checkpoints]
        self.backend = backend = choose_backend(shapes, config.device, config.precision)
        on_cpu = backend.device == "cpu"
        if not on_cpu:
            gc.collect()  # Python does not know of the GPU memory that an earlier engine holds.
        self.models = [checkpoint.model(backend.kernels()) for checkpoint in checkpoints]
        self._attending = max(self.models, key=lambda model: model.config.attends)
        target = checkpoints[0].tokenizers.target
        # Apart from the engine: through a cycle, a GPU's memory would outlive it.
        self._searches = _Searches(self.models, target, backend, config.batch_size, phrases)
        self.takes_constraints = self._searches.takes_constraints
        workers = config.cores if on_cpu else min(config.cores, _GPU_WORKERS)
        self.backlog = workers * 4 * self._searches.slots(config)
        self.batch_invariant = backend.precision == "int8"
        # On a GPU, one batch at a time would leave most slots empty.
        exclusive = on_cpu and not self.batch_invariant
        self._workers = Workers(workers, self._searches.build, backend.on_one_core, exclusive)

    def submit(
        self,
        requests: Sequence[Request],
        callbacks: Sequence[Callback] = (),
        batch: Hashable = None,
    ) -> list[Found]:
        futures: list[Found] = [Future() for _ in requests]
        for future, callback in zip(futures, callbacks, strict=False):
            future.add_done_callback(callback)
        self._workers.submit(futures, requests, batch)
        return futures

    def scorer(self, input_format: InputFormat) -> ForcedDecoder:
        return ForcedDecoder(self._attending, input_format)

    def aligner(self, input_format: InputFormat) -> AttentionAligner | None:
        attends = self._attending.config.attends
        return AttentionAligner(self.scorer(input_format)) if attends else None


class _Searches(NamedTuple):
    """Builds a search for any options."""

    models: Sequence[Model]
    target: Tokenizer
    backend: Backend
    batch_size: int | None
    phrases: bool

    def takes_constraints(self, options: SearchConfig) -> bool:
        """Room for the widest beam costs a CPU nothing until it is touched."""
        if self.phrases or self.backend.device == "cpu":
            return True
        widest = Capacity.of(1, 0, MAX_POSITIONS, MAX_POSITIONS - 1, options)
        return widest.entries <= self._cache_entries(_GPU_ROWS)

    def slots(self, options: SearchConfig) -> int:
        growth = _USUAL_WIDTH / max(model.config.width for model in self.models)
        rows = round(_CPU_ROWS * min(max(growth, 1), _MOST_GROWTH))
        rows = rows if self.backend.device == "cpu" else _GPU_ROWS
        return self.batch_size or max(rows // max(options.width, 3), 1)

    def build(self, options: SearchConfig) -> ShrinkingSearch[Found]:
        size, slots = self.models[0].config.target_vocab_size, self.slots(options)
        token_filter = TokenFilter.for_tokenizer(self.target, size, options.unk != "avoid")
        entries_per_slot = self._cache_entries(slots * options.width) / slots
        return ShrinkingSearch(
            partial(self._search, options, token_filter, entries_per_slot), slots
        )

    def _search(
        self, options: SearchConfig, token_filter: TokenFilter, entries_per_slot: float, slots: int
    ) -> Search[Found]:
        limits = slots, round(entries_per_slot * slots), MAX_POSITIONS, MAX_POSITIONS - 1
        capacity = Capacity.of(*limits, options, self.takes_constraints(options))
        steps = [steps_for(model, self.backend, capacity.entries) for model in self.models]
        model = steps[0] if len(steps) == 1 else Ensemble(steps)
        return Search(model, token_filter, options, capacity)

    def _cache_entries(self, rows: int) -> int:
        entry_size = sum(model.config.entry_size for model in self.models)
        if self.backend.device == "cpu":
            return _CPU_CACHE_BUDGET // entry_size
        import torch

        memory = torch.cuda.get_device_properties(self.backend.device).total_memory
        return min(
            memory // _GPU_BYTES_PER_CACHED_NUMBER // entry_size, rows * _GPU_ENTRIES_PER_ROW
        )


def steps_for(model: Model, backend: Backend, entries: int) -> Steps:
    if backend.records_graphs and isinstance(model, Transformer):
        from nmtkit.engine.recorded import RecordedSteps

        return RecordedSteps(model, entries)
    return stepping(model, entries)


def _vocabulary(checkpoint: Checkpoint) -> tuple[object, ...]:
    source, target = checkpoint.tokenizers
    size = checkpoint.config.target_vocab_size
    return source.fingerprint, target.fingerprint, size, checkpoint.start_id, checkpoint.tags


def _pictures_read(checkpoint: Checkpoint) -> tuple[object, ...]:
    network = checkpoint.image_network
    return network and network.fingerprint, checkpoint.config.picture_cells, checkpoint.captions
