"""The shapes of the two families of models, and the presets that `--arch` names."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

Activation = Literal["relu", "swish", "gelu", "exact-gelu"]  # Plain gelu is the tanh form.

# The longest sequence that a model takes on either side, in tokens.
MAX_POSITIONS = 2048
MAX_LAYERS = 1000

Cell = Literal["gru", "lstm"]
AttentionScore = Literal["dot", "general", "concat"]


@dataclass(frozen=True, kw_only=True)
class EncoderDecoder(Settings):
    """The settings that all families of models share."""

    source_vocab_size: int = option(help="Rows of the source embedding.", minimum=1)
    target_vocab_size: int = option(help="Rows of the target embedding.", minimum=1)
    encoder_layers: int = option(
        help="Encoder layers. Without pictures, 0 is decoder-only.", minimum=0, maximum=MAX_LAYERS
    )
    decoder_layers: int = option(help="Decoder layers.", minimum=1, maximum=MAX_LAYERS)
    share_embeddings: bool = option(True, help="Use one embedding for source and target.")
    picture_width: int | None = option(None, help="Features of a picture's cell.", minimum=1)
    picture_cells: int = option(0, help="Source tokens that stand for a picture.", minimum=0)
    pool_picture: bool = option(
        False,
        help="Read a picture as the mean of its cells, as is usual beside source text.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share_embeddings and self.source_vocab_size != self.target_vocab_size:
            raise NmtkitError("Shared embeddings need one vocabulary for both languages.")

    @property
    def has_encoder(self) -> bool:
        """False for a decoder-only model. A picture's cells count as an encoder of no layers."""
        return bool(self.encoder_layers or self.picture_cells)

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
        return self.has_encoder

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width if self.head_width else self.width

    @property
    def entry_size(self) -> int:
        """The memory that decoding keeps for each token, in units of two bytes."""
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


TRANSFORMER_PRESETS = {
    "transformer-tiny": _sizes(4, 128, 256, 4),
    "transformer-small": _sizes(6, 256, 1024, 4),
    "transformer-base": _sizes(6, 512, 2048, 8),
    "transformer-big": _sizes(6, 1024, 4096, 16),
    # Translation runs the encoder once a sentence, on all its tokens at once, so depth is cheap.
    "student": _sizes(6, 128, 256, 4) | {"decoder_layers": 1},
}


@dataclass(frozen=True, kw_only=True)
class RecurrentConfig(EncoderDecoder):
    family: ClassVar = "recurrent"

    cell: Cell = option(help="Kind of recurrent unit.")
    width: int = option(help="Units in a layer, in each direction.", minimum=1)
    embedding_width: int = option(help="Size of an embedding.", minimum=1)
    output_width: int | None = option(
        None, help="Untie the output layer, and give it this many inputs.", minimum=1
    )
    context: Literal["none", "fixed", "previous", "current"] = option(
        help="What a decoder step sees of the source: nothing but its own state, one fixed "
        "vector, or attention from its previous or its current state."
    )
    bidirectional: bool = option(False, help="Read the source in both directions.")
    reverse_source: bool = option(False, help="Read the source from its last token to its first.")
    attention_score: AttentionScore = option("concat", help="How attention scores a source token.")
    attention_window: Literal["global", "local-m", "local-p"] = option(
        "global", help="Which source tokens attention considers."
    )
    attention_reach: int = option(10, help="Tokens on each side of a window's centre.", minimum=1)
    input_feeding: bool = option(False, help="Feed each step the last one's output (luong).")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_feeding and self.context != "current":
            raise NmtkitError("--input-feeding is for --arch luong.")
        if not self.has_encoder:
            return  # The settings of the encoder and of attention are not read.
        if not self.maxout and self.decoder_layers > self.encoder_layers:
            raise NmtkitError(
                "Each layer of this decoder starts from a layer of the encoder, so "
                f"--decoder-layers can be at most {self.encoder_layers}."
            )
        if not self.encoder_layers and (self.bidirectional or self.context != "previous"):
            raise NmtkitError("--encoder-layers 0 is for one-way models such as show-attend-tell.")
        scoring = self.attention_score, self.attention_window
        if not self.attends and scoring != ("concat", "global"):
            raise NmtkitError("This model has no attention to set. Use --arch rnnsearch or luong.")
        if self.attention_score == "dot" and self.annotation_width != self.width:
            raise NmtkitError(
                f"A dot score needs source states of the decoder's size, {self.width}, and these "
                f"have {self.annotation_width}. Use --attention-score general."
            )

    @property
    def attends(self) -> bool:
        return self.has_encoder and self.context in ("previous", "current")

    @property
    def maxout(self) -> bool:
        """Whether the context enters the cell, as in the models of Cho and Bahdanau."""
        return self.has_encoder and self.context in ("fixed", "previous")

    @property
    def annotation_width(self) -> int:
        """The size of the encoder's output for a source token."""
        if not self.encoder_layers:
            return self.embedding_width if self.has_encoder else 0
        return self.width * (2 if self.bidirectional else 1)

    @property
    def context_width(self) -> int:
        """The size of the vector that a decoder step gets of the source, or 0 if it gets none."""
        if self.attends:
            return self.annotation_width
        return self.width if self.has_encoder and self.context == "fixed" else 0

    @property
    def readout_width(self) -> int:
        return self.output_width or self.embedding_width

    @property
    def state_widths(self) -> list[int]:
        """The sizes of the parts of a decoder's state: its layers, then any vector passed along."""
        layers = [self.width] * self.decoder_layers * (2 if self.cell == "lstm" else 1)
        fixed = [self.width] if self.has_encoder and self.context == "fixed" else []
        return layers + fixed + ([self.readout_width] if self.input_feeding else [])

    @property
    def entry_size(self) -> int:
        """The memory that decoding keeps for each token, in units of two bytes."""
        memory = self.width + self.annotation_width if self.attends else 0
        return 2 * (sum(self.state_widths) + memory)

    @property
    def widths(self) -> tuple[int, ...]:
        return self.width, self.embedding_width, self.readout_width, self.picture_width or 0


def _preset(cell: Cell, layers: int, context: str, **features: object) -> dict[str, Any]:
    """Every setting that has a flag is named, so that a resumed run notices any difference."""
    plain = {
        "cell": cell,
        "context": context,
        "encoder_layers": layers,
        "decoder_layers": layers,
        "width": 256,
        "embedding_width": 128,
        "output_width": None,
        "bidirectional": False,
        "reverse_source": False,
        "attention_score": "concat",
        "attention_window": "global",
        "input_feeding": False,
    }
    return plain | features


RECURRENT_PRESETS = {
    "seq2seq": _preset("lstm", 2, "none", reverse_source=True),
    "rnnencdec": _preset("gru", 1, "fixed"),
    "rnnsearch": _preset("gru", 1, "previous", bidirectional=True),
    "luong": _preset(
        "lstm", 2, "current", reverse_source=True, attention_score="general", input_feeding=True
    ),
    "show-tell": _preset("lstm", 1, "none", embedding_width=256, pool_picture=True),
    "show-attend-tell": _preset(
        "lstm", 1, "previous", encoder_layers=0, embedding_width=256, pool_picture=False
    ),
}


ModelConfig = TransformerConfig | RecurrentConfig

FAMILIES: dict[str, type[ModelConfig]] = {
    config.family: config for config in (TransformerConfig, RecurrentConfig)
}
PRESETS: dict[str, dict[str, Any]] = TRANSFORMER_PRESETS | RECURRENT_PRESETS


def family_of(preset: str) -> type[ModelConfig]:
    return RecurrentConfig if preset in RECURRENT_PRESETS else TransformerConfig
