"""What is added to a token's embedding: its position, or the features of a picture's cell.

A caption's sentence is empty. A picture's grid is [cells, features], row by row.
"""

from functools import partial

import numpy as np

from nmtkit.config.models import MAX_POSITIONS, EncoderDecoder, TransformerConfig
from nmtkit.kernels.interface import (
    Array,
    Embedding,
    Features,
    Floats,
    Ints,
    Kernels,
    LinearSpec,
    Packed,
    Weight,
)
from nmtkit.models.weights import Weights

# The root mean square of a picture's features, in steps of int8. Peaks reach about 15 times that.
_USUAL_FEATURE = 8


def embedding_tables(
    config: EncoderDecoder, weights: Weights, width: int
) -> tuple[Weight | None, Weight]:
    """The source's table, unless there is no encoder, and the target's. They may be one."""
    take = partial(weights.take, deviation=width**-0.5)
    source = None
    if config.has_encoder:
        source = take("encoder.embedding", config.source_vocab_size, width)
    if source and config.share_embeddings:
        return source, source
    return source, take("decoder.embedding", config.target_vocab_size, width)


def sinusoids(config: TransformerConfig) -> Floats:
    """[positions, width]: sines in the first half, cosines in the second."""
    positions, half = np.arange(MAX_POSITIONS + (config.lead_in_id is not None)), config.width // 2
    if config.sinusoids == "fairseq":  # It counts on from its padding id.
        positions, exponents = positions + 2, np.linspace(0, 1, half)
    else:
        exponents = np.arange(half) / half
    angles = positions[:, None] / 10_000**exponents
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)


def distance_buckets(count: int, reach: int, causal: bool) -> Ints:
    """T5's class for each distance from -reach to reach: exact when near, logarithmic when far."""
    signed = np.arange(-reach, reach + 1)
    if causal:
        distances, first = np.maximum(-signed, 0), np.zeros_like(signed)
    else:
        count //= 2
        distances, first = np.abs(signed), (signed > 0) * count
    exact = count // 2
    share = np.log2(np.maximum(distances, exact) / exact) / np.log2(reach / exact)
    far = np.minimum(exact + (share * (count - exact)).astype(int), count - 1)
    return (first + np.where(distances < exact, distances, far)).astype(np.int32)


def as_features(grids: Floats) -> Features:
    """Each picture at the one scale that models expect, whatever network it came from."""
    sizes = np.sqrt(np.square(grids).mean(axis=(1, 2), keepdims=True))
    return np.rint(grids * (_USUAL_FEATURE / (sizes + 1e-20))).clip(-127, 127).astype(np.int8)


def cells_of(config: EncoderDecoder, grids: Features) -> Features:
    """What a model reads of these grids."""
    if not config.pool_picture:
        return grids
    return as_features(grids.sum(axis=1, keepdims=True, dtype=np.int32).astype(np.float32))


class SourceEmbedding:
    """A cell's own embedding says where it lies, and a projection adds what it shows."""

    def __init__(
        self,
        config: EncoderDecoder,
        weights: Weights,
        kernels: Kernels,
        embed: Embedding,
        width: int,
    ) -> None:
        self.kernels, self.embed, self.project = kernels, embed, None
        self._inputs = inputs = config.picture_width or 0
        if inputs:
            weight = weights.take("picture.weight", width, inputs, deviation=inputs**-0.5)
            self.project = kernels.linear(LinearSpec(weight, weights.take("picture.bias", width)))

    def __call__(self, sources: Packed) -> Array:
        x = self.embed(sources.ids, sources.positions)
        if not self.project:
            return x
        if (features := sources.features) is None:  # Words are aligned beside a blank picture.
            features = np.zeros((len(sources.ids), self._inputs), np.int8)
        return self.project(self.kernels.features(features), residual=x)
