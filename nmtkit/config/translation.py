"""What `translate`, `export` and the `Translator` class can be told."""

from dataclasses import dataclass
from typing import Literal

from nmtkit.config.runtime import MAX_LINE_BYTES, DeviceConfig
from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

MAX_BEAM = 100

MAX_BATCH_SIZE = 8192
_WINDOW_BYTES = 200


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Settings):
    beam: int = option(4, help="Hypotheses kept for a sentence.", minimum=1, maximum=MAX_BEAM)
    nbest: int = option(
        1, help="Translations to give for each line, best first.", minimum=1, maximum=MAX_BEAM
    )
    exact: bool = option(False, help="Search the full beam, with no pruning.")
    raw: bool = option(False, help="Give each line to the model untouched, and write what it says.")
    prune: float = option(
        1.1,
        help="Drop a hypothesis that falls about this many nats behind the best.",
        minimum=0,
        maximum=1000,
    )
    lenpen: float = option(
        1.0, help="Divide scores by the length to this power.", minimum=-10, maximum=10
    )
    max_len_a: float = option(
        3.0, help="A translation has at most a * source tokens + b.", minimum=0, maximum=1000
    )
    max_len_b: int = option(10, help="See --max-len-a.", minimum=0)
    min_len: int = option(1, help="Fewest tokens in a translation.", minimum=0)
    no_repeat_ngram_size: int = option(0, help="Never repeat this many tokens.", minimum=0)
    sampling: bool = option(False, help="Draw translations at random instead of searching.")
    sampling_topk: int | None = option(None, help="Draw from the k likeliest tokens.", minimum=1)
    sampling_topp: float = option(
        1.0, help="Draw from the likeliest tokens that hold this probability.", minimum=0, maximum=1
    )
    temperature: float = option(1.0, help="Below 1 sharpens sampling.", minimum=0.001)
    mbr: bool = option(
        False, help="Of --beam hypotheses or samples, choose the one most like the rest by chrF."
    )
    seed: int = option(1, help="Seed for sampling.", minimum=0)
    unk: Literal["replace", "keep", "avoid"] = option(
        "replace",
        help="A word-level model's unknown token is replaced by the source word that it attends "
        "to, kept as <unk>, or avoided by the search.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        shaped = self.sampling_topk or self.sampling_topp < 1 or self.temperature != 1
        if shaped and not self.sampling:
            raise NmtkitError("--sampling-topk, --sampling-topp and --temperature need --sampling.")

    @property
    def candidates(self) -> int:
        """How many translations the search must return for each sentence."""
        return max(self.beam, self.nbest) if self.mbr else self.nbest

    @property
    def width(self) -> int:
        """The beam size of one request. Each sample is a request of its own."""
        return 1 if self.sampling else max(self.beam, self.nbest)

    @property
    def margin(self) -> float:
        """The pruning threshold. There is none if several translations are wanted."""
        return float("inf") if self.exact or self.sampling or self.candidates > 1 else self.prune


@dataclass(frozen=True, kw_only=True)
class ModelUse(DeviceConfig):
    """What every command that runs a finished model needs to know."""

    source_lang: str | None = option(
        None, short="-s", help="Source language, if the model has several."
    )
    target_lang: str | None = option(
        None, short="-t", help="Target language, if the model has several."
    )
    precision: Literal["auto", "int8", "bf16", "fp32"] = option(
        "auto", help="auto is int8 on a CPU and bf16 on a GPU; fp32 is the reference."
    )
    image_network: str | None = option(
        None, help="Where a picture model's image network is now, if it has moved."
    )


@dataclass(frozen=True, kw_only=True)
class ContextUse(ModelUse):
    """The options of commands that give a model earlier sentences as context."""

    max_window: int | None = option(
        None,
        help="Leave out context that takes a source past this many bytes, since models drop words "
        f"from long windows.  [default: {_WINDOW_BYTES} for each sentence]",
        minimum=1,
    )

    def bytes_beside(self, source: str, context: int) -> int:
        """The bytes left for up to `context` earlier sentences, once `source` is counted."""
        return (self.max_window or _WINDOW_BYTES * (1 + context)) - len(source.encode())


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(SearchConfig, ContextUse):
    batch_size: int | None = option(
        None,
        help="Sentences that a worker searches at once.  [default: suits the model]",
        minimum=1,
        maximum=MAX_BATCH_SIZE,
    )
    pivot: str | None = option(
        None, help="Translate through this language, with a model that reads and writes it."
    )
    context: int | None = option(
        None, help="Earlier sentences to read.  [default: as the model was trained]", minimum=0
    )
    max_line_bytes: int = option(MAX_LINE_BYTES, help="Refuse a longer line.", minimum=1)
    repair: bool = option(
        True, help="Correct or search again for a translation that fails a check, or only flag it."
    )
    print_alignment: bool = option(False, help="Add links between words, in Pharaoh format.")


@dataclass(frozen=True, kw_only=True)
class FormatConfig(Settings):
    format: Literal["text", "jsonl"] = option(
        "text", help="jsonl gives an object for each line, with scores and a confidence."
    )
    column: str | None = option(
        None, help="Translate this column of a TSV: its number from 1, or its name in the header."
    )
    field: str | None = option(None, help="Translate this field of a JSONL file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.column is not None and self.field is not None:
            raise NmtkitError("Give --column for a TSV file or --field for a JSONL file, not both.")

    @property
    def in_records(self) -> bool:
        return self.column is not None or self.field is not None


@dataclass(frozen=True, kw_only=True)
class ShardConfig(Settings):
    num_shards: int = option(1, help="Divide -i into this many consecutive parts.", minimum=1)
    shard_id: int = option(0, help="The part to translate, from 0.", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard_id >= self.num_shards:
            raise NmtkitError(f"--shard-id must be below --num-shards ({self.num_shards}).")


@dataclass(frozen=True, kw_only=True)
class ExportConfig(ModelUse):
    format: Literal["nmtkit", "ctranslate2"] = option("nmtkit", help="Who will load the folder.")
    quantization: Literal["int8", "float32"] = option(
        "int8", help="Type of the stored weights; int8 takes a quarter of the room."
    )
    max_loss: float = option(
        1.0, help="Write nothing if BLEU on --reference falls by more than this.", minimum=0
    )
