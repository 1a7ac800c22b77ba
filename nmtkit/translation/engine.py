"""Models made ready for a device, and searches sized to suit them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nmtkit.checkpoint import Checkpoint
from nmtkit.config.model import MAX_POSITIONS
from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.selection import choose_backend
from nmtkit.models.families import stepping
from nmtkit.search.ensemble import Ensemble
from nmtkit.search.grammar import Grammar
from nmtkit.search.search import Capacity, Search
from nmtkit.translation.dispatch import BLOCK_LINES
from nmtkit.translation.unknown_words import spellings
from nmtkit.translation.workers import Work, Workers

# Numbers in one worker's cache if every sentence ran to its limit. A fifth of it is usual.
_CACHE_BUDGET = {"cpu": 1 << 28, "cuda": 1 << 31}
# Hypotheses in a worker's full beams. Fewer wait for weights; more overflow a CPU's caches.
_ROWS = {"cpu": 288, "cuda": 4096}


class Engine:
    def __init__(self, checkpoints: Sequence[Checkpoint], config: TranslationConfig) -> None:
        first, self._config = checkpoints[0], config
        if len({_vocabulary(checkpoint) for checkpoint in checkpoints}) > 1:
            raise NmtkitError("The models of an ensemble must have the same tokenizers.")
        shapes = [checkpoint.config for checkpoint in checkpoints]
        self.backend = choose_backend(shapes, config.device, config.precision)
        self.models = [checkpoint.model(self.backend.kernels()) for checkpoint in checkpoints]
        target = first.tokenizers.target
        self._grammar = Grammar.of(
            spellings(target, config), first.config.target_vocab_size, target.end_id
        )
        kind = self.backend.device.partition(":")[0]
        entry_size = sum(shape.entry_size for shape in shapes)
        slots = config.batch_size or max(_ROWS[kind] // max(config.width, 3), 1)
        budget = _CACHE_BUDGET[kind] // entry_size
        self._capacity = Capacity.of(slots, budget, MAX_POSITIONS, MAX_POSITIONS - 1, config)
        self._worker_count = config.cores if kind == "cpu" else 1
        # Enough that no worker runs dry while the oldest block waits for its longest sentence.
        self.blocks_ahead = 2 + self._worker_count * (1 + 4 * slots // BLOCK_LINES)
        self._idle: list[Search[Work]] = []

    def workers(self) -> Workers:
        return Workers(self._worker_count, self._search, self.backend.precision != "int8")

    @contextmanager
    def _search(self) -> Iterator[Search[Work]]:
        """Searches are kept between calls, since their memory is slow to touch the first time."""
        try:
            search = self._idle.pop()
        except IndexError:
            steps = [stepping(model, self._capacity.entries) for model in self.models]
            model = steps[0] if len(steps) == 1 else Ensemble(steps)
            search = Search(model, self._grammar, self._config, self._capacity)
        with self.backend.on_one_core():
            yield search
        if not search.running:
            self._idle.append(search)


def _vocabulary(checkpoint: Checkpoint) -> tuple[object, ...]:
    source, target = checkpoint.tokenizers
    size = checkpoint.config.target_vocab_size
    return source.fingerprint, target.fingerprint, size, checkpoint.start_id
