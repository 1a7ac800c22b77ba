"""What the search asks of a model, what it is asked, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.interface import Array, Head, Ints, Lookup, Packed
from nmtkit.models.inputs import InputFormat, TokenPair

MAX_PHRASES = 30  # In a request.


class Steps(Protocol):
    """A model that decodes one token at a time.

    It keeps what it needs of each token in a numbered cache entry. The search hands out the
    numbers and says which entries a hypothesis descends from, so no cache is ever reordered.
    """

    @property
    def head(self) -> Head: ...

    @property
    def lead_in(self) -> Sequence[int]:
        """What the decoder reads before a request's start token."""

    def admit(self, sources: Packed, entries: Ints) -> None:
        """Encode new sources into `entries`, one for each token."""

    def prefill(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> None:
        """Read given tokens as `step` would, though some are the ancestors of others."""

    def step(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> Array:
        """Read one token for each hypothesis, into its last ancestor, and return decoder states."""


class Request(NamedTuple):
    format: InputFormat
    pair: TokenPair  # Without a target.
    options: SearchConfig
    limit: int  # The most tokens that the translation may have.
    prefix: Sequence[int] = ()  # The translation starts with these.
    phrases: Sequence[Sequence[int]] = ()  # The translation holds each of these.
    seed: Sequence[int] = ()
    exact: bool = False  # Nothing is pruned, and all finished hypotheses are returned.
    wider: int = 0  # Hypotheses beyond the usual beam.
    allows_unknown: bool = False  # Whether it may write the unknown token for a missing letter.


class Hypothesis(NamedTuple):
    tokens: list[int]  # Without the end token.
    log_prob: float  # With the end token's.
    looped: bool  # The search steered it out of a loop.
