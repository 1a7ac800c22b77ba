"""Models made ready for a device, and searches sized to suit them."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from nmtkit.config.models import MAX_POSITIONS, ModelConfig, TransformerConfig
from nmtkit.config.translation import TranslationConfig
from nmtkit.engine.workers import Work, Workers
from nmtkit.errors import NmtkitError
from nmtkit.kernels.backends import choose_backend
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.stepping import Model, stepping
from nmtkit.search.distributions import Ensemble
from nmtkit.search.host import HostSlots
from nmtkit.search.search import Search, ShrinkingSearch, SlotsKind
from nmtkit.search.state import Capacity
from nmtkit.search.token_filter import TokenFilter
from nmtkit.translate.blocks import BLOCK_LINES
from nmtkit.translate.unknown_words import spellings

# Numbers in one worker's cache if every sentence ran to its limit. A fifth of it is usual.
_CPU_CACHE_BUDGET = 1 << 28
# A GPU's memory is taken at once. It gets no more than sentences of usual length would reserve.
_GPU_BYTES_PER_CACHED_NUMBER = 16
_GPU_ENTRIES_PER_ROW = 256
# Hypotheses in a worker's full beams. Fewer wait for weights; more overflow a CPU's caches.
_ROWS = {"cpu": 288, "cuda": 4096}
# A narrower model gets more of them on a CPU, or its workers would mostly be trading the GIL.
_USUAL_WIDTH, _MOST_GROWTH = 512, 4


class Engine:
    def __init__(
        self, checkpoints: Sequence[Checkpoint], config: TranslationConfig, phrases: bool
    ) -> None:
        """`phrases` says whether any request may have some."""
        first = checkpoints[0]
        if len(set(map(_sight, checkpoints))) > 1:
            raise NmtkitError(
                "The models of an ensemble must read the same pictures, all pooled or none."
            )
        if len({_vocabulary(checkpoint) for checkpoint in checkpoints}) > 1:
            raise NmtkitError("The models of an ensemble must have the same tokenizers.")
        shapes = [checkpoint.config for checkpoint in checkpoints]
        self.backend = choose_backend(shapes, config.device, config.precision)
        device = self.backend.device.partition(":")[0]
        if device != "cpu":
            gc.collect()  # Python does not know of the GPU memory that an earlier translator holds.
        self.models = [checkpoint.model(self.backend.kernels()) for checkpoint in checkpoints]
        target = first.tokenizers.target
        size, unknown_id = first.config.target_vocab_size, target.unknown_id
        token_filter = TokenFilter.of(
            spellings(target, config),
            size,
            target.end_id,
            None if target.word_level else unknown_id,
        )
        self._slots = config.batch_size or max(_rows(shapes, device) // max(config.width, 3), 1)
        entries = _cache_entries(shapes, self.backend.device, self._slots * config.width)
        kind: SlotsKind = HostSlots
        if self.backend.triton and not (phrases or config.sampling) and _can_be_recorded(shapes):
            from nmtkit.search.device import DeviceSlots

            kind = DeviceSlots
        # Whether a request may be wider, or have phrases. Room for that costs a CPU nothing until
        # it is touched.
        self.adjustable = kind is HostSlots and (phrases or device == "cpu")
        capacity = partial(_capacity, config, entries / self._slots, self.adjustable)
        # Not a method: through a cycle, a GPU's memory would outlive the engine.
        self._build = partial(_search, self.models, token_filter, config, kind, capacity)
        self._worker_count = config.cores if device == "cpu" else 1
        # On a GPU, one block at a time would leave most slots empty.
        self._repeatable = device == "cpu" and self.backend.precision != "int8"
        # Enough that no worker runs dry while the oldest block waits for its longest sentence.
        self.blocks_ahead = 2 + self._worker_count * (1 + 4 * self._slots // BLOCK_LINES)
        self._idle: list[ShrinkingSearch[Work]] = []
        # However many threads call. One over, so that a short call need not wait for a long one.
        self._spare_searches = threading.Semaphore(self._worker_count + 1)

    def workers(self) -> Workers:
        return Workers(self._worker_count, self._lend_search, self._repeatable, self.backend.triton)

    @contextmanager
    def _lend_search(self) -> Iterator[ShrinkingSearch[Work]]:
        """Searches are kept between calls, since their memory is slow to touch the first time."""
        with self._spare_searches:
            try:
                search = self._idle.pop()
            except IndexError:
                search = ShrinkingSearch(self._build, self._slots)
            with self.backend.on_one_core():
                yield search
            if not search.running:
                self._idle.append(search)


def _search(
    models: Sequence[Model],
    token_filter: TokenFilter,
    config: TranslationConfig,
    kind: SlotsKind,
    capacity_for: Callable[[int], Capacity],
    slots: int,
) -> Search[Work]:
    capacity = capacity_for(slots)
    steps = [stepping(model, capacity.entries) for model in models]
    return Search(
        steps[0] if len(steps) == 1 else Ensemble(steps), token_filter, config, capacity, kind
    )


def _capacity(
    config: TranslationConfig, entries_per_slot: float, phrases: bool, slots: int
) -> Capacity:
    budget = round(entries_per_slot * slots)
    return Capacity.of(slots, budget, MAX_POSITIONS, MAX_POSITIONS - 1, config, phrases)


def _rows(shapes: Sequence[ModelConfig], device: str) -> int:
    growth = _USUAL_WIDTH / max(shape.width for shape in shapes) if device == "cpu" else 1
    return round(_ROWS[device] * min(max(growth, 1), _MOST_GROWTH))


def _cache_entries(shapes: Sequence[ModelConfig], device: str, rows: int) -> int:
    entry_size = sum(shape.entry_size for shape in shapes)
    if device == "cpu":
        return _CPU_CACHE_BUDGET // entry_size
    import torch

    numbers = torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_CACHED_NUMBER
    return min(numbers // entry_size, rows * _GPU_ENTRIES_PER_ROW)


def _can_be_recorded(shapes: Sequence[ModelConfig]) -> bool:
    """Ensembles and recurrent models compute on the host within a step.

    With pictures, other threads use the GPU, and recording would free their cuBLAS workspaces.
    """
    first, *others = shapes
    return not others and isinstance(first, TransformerConfig) and not first.picture_width


def _vocabulary(checkpoint: Checkpoint) -> tuple[object, ...]:
    source, target = checkpoint.tokenizers
    size = checkpoint.config.target_vocab_size
    return source.fingerprint, target.fingerprint, size, checkpoint.start_id, checkpoint.tags


def _sight(checkpoint: Checkpoint) -> tuple[object, ...]:
    network = checkpoint.image_network
    return network and network.fingerprint, checkpoint.config.picture_cells, checkpoint.captions
