"""From a model's teacher-forced pass to the probability of each link between two tokens.

Axes are those of `engine.forced`, and D is the model's width. Products use einsum, because BLAS
would start threads of its own in every worker.

A hidden Markov model (Vogel et al. 1996) walks along one sentence and points into the other.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from nmtkit.engine.forced import BATCH_TOKENS, ForcedDecoder, ForcedPass
from nmtkit.kernels.compiler import kernel
from nmtkit.kernels.interface import Floats
from nmtkit.models.inputs import TokenPair, pack
from nmtkit.models.transformer import Transformer

# Log-odds for a standard deviation of lexical scores, and for a nat of attention.
LEXICAL_WEIGHT = 1.6
ATTENTION_WEIGHT = 0.3
# Less attention than this counts no further against a link.
LEAST_ATTENTION = 1e-3
# The higher, the more a blend is left to the few heads that agree best with those scores.
SELECTIVITY = 4
TINY = 1e-9

Doubles = NDArray[np.float64]

# The likeliest jump is to the next token. Each token further off is this much less likely.
DECAY = 0.6
# The share of jumps that may land anywhere, which is what lets a verb move to the end.
LEAP = 0.2
# The weight of linking a token to nothing, against a jump times its share of the evidence.
UNLINKED = 0.003


class LinkScorer:
    """Adds a lexical score to attention, which says only where the decoder looked.

    It is how much a source token, if the decoder looked at it, would favour a target token. In a
    small model that is by far the better guide.
    """

    def __init__(self, decoder: ForcedDecoder) -> None:
        self._decoder, self._format, config = decoder, decoder.format, decoder.model.config
        self._source_end, self._target_end = (side.end_id for side in self._format.tokenizers)
        self._known: set[int] = set()
        # Each known token's projected values as a sentence of its own, without neighbours.
        self._alone = np.empty((config.source_vocab_size, config.width), np.float32)

    def link_scores(
        self, pairs: Sequence[TokenPair], scores: bool
    ) -> Iterator[tuple[ForcedPass, Floats]]:
        """In any order, each pass and its log-odds, which are [T - 1, S - 1]."""
        if isinstance(model := self._decoder.model, Transformer):
            self._encode_alone(model, chain.from_iterable(pair.source for pair in pairs))
        for forced in self._decoder.force(pairs, scores=scores, attention=True):
            assert forced.attention is not None
            if isinstance(model, Transformer) and forced.projected_values is not None:
                lexical = LEXICAL_WEIGHT * self._lexical(
                    model, pairs[forced.number], forced.projected_values
                )
                attention = blend_heads(forced.attention, lexical)
                yield forced, lexical + ATTENTION_WEIGHT * np.log(attention + LEAST_ATTENTION)
            else:  # A recurrent model has one head, which it has learned to align with.
                yield forced, np.log(forced.attention[0, 0, :-1, :-1] + LEAST_ATTENTION)

    def _encode_alone(self, model: Transformer, tokens: Iterable[int]) -> None:
        new = sorted({*tokens, self._source_end} - self._known)
        size = BATCH_TOKENS // (len(self._format.prompt) + 2)
        for batch in (new[start : start + size] for start in range(0, len(new), size)):
            sources, *_ = pack([self._format] * len(batch), [TokenPair([each]) for each in batch])
            values = model.projected_values(model.encode(sources))
            self._alone[batch] = values[sources.offsets[1:] - 2]
        self._known.update(new)

    def _lexical(self, model: Transformer, pair: TokenPair, values: Floats) -> Floats:
        """[T - 1, S - 1], in standard deviations. The end tokens give one word a background."""
        targets = _directions(model.outputs.values[[*pair.target, self._target_end]])
        sources = _directions(values) + _directions(self._alone[[*pair.source, self._source_end]])
        products = np.einsum("td,sd->ts", targets, sources)
        return products[:-1, :-1] / (products.std() + TINY)


def blend_heads(attention: Floats, lexical: Floats) -> Floats:
    """[L, H, T, S] to [T - 1, S - 1]: a mean of heads, each by its agreement with `lexical`.

    Upper layers look for the token that they are about to write, and some lower heads look up,
    more exactly, the token that they were just given (Chen et al. 2020). So each head competes
    twice, once at either step.
    """
    guide = np.exp(lexical - lexical.max(axis=1, keepdims=True))
    guide /= guide.sum(axis=1, keepdims=True)
    guide -= guide.mean(axis=0)  # Staring at one token earns nothing.
    heads = attention.reshape(-1, *attention.shape[2:])
    steps = heads[:, :-1, :-1], heads[:, 1:, :-1]
    agreement = np.maximum([np.einsum("hts,ts->h", step, guide) for step in steps], TINY)
    shares = (agreement / agreement.max()) ** SELECTIVITY
    shares /= shares.sum()
    return np.einsum("h,hts->ts", shares[0], steps[0]) + np.einsum("h,hts->ts", shares[1], steps[1])


def _directions(vectors: Floats) -> Floats:
    """Unit vectors from their common centre."""
    centred = vectors - vectors.mean(axis=0)
    return centred / (np.sqrt(np.einsum("nd,nd->n", centred, centred))[:, None] + TINY)


def link_probabilities(evidence: Floats) -> Floats:
    """[T, S] log-odds to probabilities: the geometric mean of a walk along either sentence."""
    return np.sqrt(_walk(evidence) * _walk(evidence.T).T).astype(np.float32)


def _walk(evidence: Floats) -> Doubles:
    """The probability that each row points at each column, by forward-backward."""
    shares = np.exp(evidence - evidence.max(axis=1, keepdims=True), dtype=np.float64, order="C")
    shares /= shares.sum(axis=1, keepdims=True)
    arriving, standing, leaving, unused = np.zeros((4, *shares.shape))
    _advance(shares, np.zeros(shares.shape[1] + 1), arriving, standing)
    # Seen from the end, the model is the same.
    _advance(shares[::-1, ::-1].copy(), np.zeros(shares.shape[1] + 1), leaving, unused)
    leaving = leaving[::-1, ::-1]
    linked = arriving * shares * leaving
    return linked / (linked + UNLINKED * standing * leaving).sum(axis=1, keepdims=True)


@kernel
def _advance(shares: Doubles, places: Doubles, arriving: Doubles, standing: Doubles) -> None:
    """Fill in, given the rows before each row, where it would jump to and where the walk stands.

    Place p is column p - 1, so it is also the column that a jump from there aims at.
    """
    rows, columns = shares.shape
    near = (1 - LEAP) * (1 - DECAY) / (1 + DECAY)
    places[0] = 1
    for row in range(rows):
        # A running sum from either side spreads each place over all columns in linear time.
        spread = 0.0
        for column in range(columns):
            spread = spread * DECAY + places[column]
            arriving[row, column] = near * spread + LEAP / columns
        spread, total = 0.0, UNLINKED
        for column in range(columns - 1, -1, -1):
            spread = (spread + places[column + 1]) * DECAY
            arriving[row, column] += near * spread
            total += arriving[row, column] * shares[row, column]
        places[0] *= UNLINKED / total
        for column in range(columns):
            here = standing[row, column] = places[column + 1]
            arrived = arriving[row, column] * shares[row, column]
            places[column + 1] = (UNLINKED * here + arrived) / total
