"""The shape of a model."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

Activation = Literal["relu", "swish", "gelu", "exact-gelu"]  # Plain gelu is the tanh form.

# The longest sequence that a model takes on either side, in tokens.
MAX_POSITIONS = 2048
MAX_LAYERS = 1000


@dataclass(frozen=True, kw_only=True)
class EncoderDecoder(Settings):
    """What every family of models has."""

    source_vocab_size: int = option(help="Rows of the source embedding.", minimum=1)
    target_vocab_size: int = option(help="Rows of the target embedding.", minimum=1)
    encoder_layers: int = option(help="Layers in the encoder.", minimum=0, maximum=MAX_LAYERS)
    decoder_layers: int = option(help="Layers in the decoder.", minimum=1, maximum=MAX_LAYERS)
    share_embeddings: bool = option(True, help="Use one embedding for source and target.")
    picture_width: int | None = option(None, help="Features of a picture's cell.", minimum=1)
    picture_cells: int = option(0, help="Source tokens that stand for a picture.", minimum=0)
    pool_picture: bool = option(False, help="Read a picture as the mean of its cells.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share_embeddings and self.source_vocab_size != self.target_vocab_size:
            raise NmtkitError("Shared embeddings need one vocabulary for both languages.")
        if not (self.encoder_layers or self.picture_cells):
            raise NmtkitError("--encoder-layers must be at least 1 for a model without pictures.")

    @property
    def cell_ids(self) -> range:
        """The tokens of a picture's cells, which are the last of the source vocabulary."""
        return range(self.source_vocab_size - self.picture_cells, self.source_vocab_size)


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(EncoderDecoder):
    family: ClassVar = "transformer"

    width: int = option(help="Size of embeddings and of the residual stream.", minimum=2)
    feed_forward_width: int = option(help="Hidden size of a feed-forward block.", minimum=1)
    heads: int = option(help="Attention heads.", minimum=1)
    head_width: int | None = option(
        None, help="Size of one head.  [default: width / heads]", minimum=1
    )
    norm: Literal["layer", "rms"] = option("layer", help="Kind of normalization.")
    norm_position: Literal["pre", "post"] = option(
        "pre", help="Normalize a block's input, or its sum with the residual."
    )
    norm_epsilon: float = option(1e-5, help="Added to the variance in normalization.", minimum=0)
    activation: Activation = option("relu", help="Feed-forward activation.")
    gated: bool = option(False, help="Multiply the activation by a second projection.")
    biases: bool = option(True, help="Add biases in attention and feed-forward blocks.")
    output_bias: bool = option(False, help="Add a bias to the logits.")
    positions: Literal["sinusoidal", "relative"] = option(
        "sinusoidal", help="Add sinusoids to embeddings, or learned biases to attention scores."
    )
    sinusoids: Literal["marian", "fairseq"] = option("marian", help="Whose sinusoids to add.")
    relative_buckets: int = option(32, help="Distance classes of relative positions.", minimum=4)
    relative_reach: int = option(128, help="Distance at which the last class starts.", minimum=1)
    tie_output: bool = option(True, help="Use the target embedding as the output layer.")
    scale_embeddings: bool = option(True, help="Multiply embeddings by the root of the width.")
    scale_attention: bool = option(True, help="Divide scores by the root of the head's size.")
    scale_output: bool = option(False, help="Divide logits by the root of the width.")
    lead_in_id: int | None = option(
        None, help="A token that the decoder reads before its start token.", minimum=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2:
            raise NmtkitError(f"--width must be even, not {self.width}.")
        if self.head_width is None and self.width % self.heads:
            raise NmtkitError(f"--heads {self.heads} must divide --width {self.width}.")
        if (self.lead_in_id or 0) >= self.target_vocab_size:
            raise NmtkitError(f"The lead-in token {self.lead_in_id} is not in the vocabulary.")

    @property
    def attends(self) -> bool:
        """Whether the decoder has attention over the source, from which alignments can be read."""
        return True

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width if self.head_width else self.width

    @property
    def entry_size(self) -> int:
        """What decoding keeps of a token, in units of two bytes."""
        return 2 * self.attention_width * self.decoder_layers

    @property
    def widths(self) -> tuple[int, ...]:
        return self.width, self.feed_forward_width, self.attention_width, self.picture_width or 0

    @property
    def attention_scale(self) -> float:
        return (self.attention_width / self.heads) ** -0.5 if self.scale_attention else 1.0


def _sizes(layers: int, width: int, feed_forward_width: int, heads: int) -> dict[str, int]:
    return {
        "encoder_layers": layers,
        "decoder_layers": layers,
        "width": width,
        "feed_forward_width": feed_forward_width,
        "heads": heads,
    }


PRESETS = {
    "transformer-tiny": _sizes(4, 128, 256, 4),
    "transformer-small": _sizes(6, 256, 1024, 4),
    "transformer-base": _sizes(6, 512, 2048, 8),
    "transformer-big": _sizes(6, 1024, 4096, 16),
    # Translation runs the encoder once a sentence, on all its tokens at once, so depth is cheap.
    "student": _sizes(6, 128, 256, 4) | {"decoder_layers": 1},
}
