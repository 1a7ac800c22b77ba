"""What the text pipeline asks of a translation system, neural or not."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Protocol

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.interface import Floats
from nmtkit.models.inputs import InputFormat, TokenPair
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.text.links import Link

Found = Future[list[Hypothesis]]  # Best first.
Callback = Callable[[Found], None]


class PairScorer(Protocol):
    def log_probs(self, pairs: Sequence[TokenPair]) -> list[Floats]:
        """Of each pair's target tokens and end token."""


class Aligner(Protocol):
    """The weights are None for a pair that it cannot align, and a row of them sums to 1."""

    def token_weights(self, pair: TokenPair) -> Floats | None:
        """[target tokens, source tokens]."""

    def character_weights(self, source: str, target: str) -> Floats | None:
        """[target characters, source characters]."""

    def word_links(self, pairs: Iterable[tuple[str, str]]) -> Iterator[list[Link]]:
        """For each source and target text, links between their whitespace-separated words."""


class Engine(Protocol):
    """Lives as long as its model, and may be called from any number of threads."""

    backlog: int  # How many unfinished requests keep it busy.
    batch_invariant: bool  # Whether a result is the same whatever is searched beside it.

    def submit(
        self,
        requests: Sequence[Request],
        callbacks: Sequence[Callback] = (),
        batch: Hashable = None,
    ) -> list[Found]:
        """A future for each request, which may be cancelled until it is done.

        Each of the `callbacks` is added to its future before the search starts. It therefore runs
        on the engine's thread, where it may use a scorer or an aligner, and submit again.
        An engine that is not `batch_invariant` searches each `batch` apart from all others, so that
        its results are repeatable.
        """

    def takes_constraints(self, options: SearchConfig) -> bool:
        """Whether a request with these options may have phrases, or a wider beam."""

    def scorer(self, input_format: InputFormat) -> PairScorer: ...

    def aligner(self, input_format: InputFormat) -> Aligner | None: ...
