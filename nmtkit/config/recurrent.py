"""The shape of a recurrent model."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from nmtkit.config.model import EncoderDecoder
from nmtkit.config.schema import option
from nmtkit.errors import NmtkitError

Cell = Literal["gru", "lstm"]
Score = Literal["dot", "general", "concat"]
Window = Literal["global", "local-m", "local-p"]


@dataclass(frozen=True, kw_only=True)
class RecurrentConfig(EncoderDecoder):
    family: ClassVar = "recurrent"

    cell: Cell = option(help="Kind of recurrent unit.")
    width: int = option(help="Units in a layer, in each direction.", minimum=1)
    embedding_width: int = option(help="Size of an embedding.", minimum=1)
    output_width: int | None = option(
        None, help="Inputs of an output layer that is not tied to the embedding.", minimum=1
    )
    context: Literal["none", "fixed", "previous", "current"] = option(
        help="What a decoder step sees of the source: nothing but its own state, one fixed "
        "vector, or attention from its previous or its current state."
    )
    bidirectional: bool = option(False, help="Read the source in both directions.")
    reverse_source: bool = option(False, help="Read the source from its last token to its first.")
    attention_score: Score = option("concat", help="How a state is compared with a source token.")
    attention_window: Window = option("global", help="Which source tokens attention considers.")
    attention_reach: int = option(10, help="Tokens on each side of a window's centre.", minimum=1)
    input_feeding: bool = option(False, help="Give each step the output of the step before.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.maxout and self.decoder_layers > self.encoder_layers:
            raise NmtkitError(
                "Each layer of this decoder starts from a layer of the encoder, so "
                f"--decoder-layers can be at most {self.encoder_layers}."
            )
        if not self.encoder_layers and (self.bidirectional or self.context != "previous"):
            raise NmtkitError("--encoder-layers 0 is for one-way models such as show-attend-tell.")
        if self.input_feeding and self.context != "current":
            raise NmtkitError("--input-feeding is for --arch luong.")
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
        return self.context in ("previous", "current")

    @property
    def maxout(self) -> bool:
        """Whether the context enters the cell, as in the models of Cho and Bahdanau."""
        return self.context in ("fixed", "previous")

    @property
    def annotation_width(self) -> int:
        if not self.encoder_layers:
            return self.embedding_width
        return self.width * (2 if self.bidirectional else 1)

    @property
    def readout_width(self) -> int:
        return self.output_width or self.embedding_width

    @property
    def state_widths(self) -> list[int]:
        """The parts of a decoder's state: its layers' own, then any vector that it carries."""
        layers = [self.width] * self.decoder_layers * (2 if self.cell == "lstm" else 1)
        fixed = [self.width] if self.context == "fixed" else []
        return layers + fixed + ([self.readout_width] if self.input_feeding else [])

    @property
    def entry_size(self) -> int:
        """What decoding keeps of a token, in units of two bytes."""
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


PRESETS = {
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
