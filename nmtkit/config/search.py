"""How a translation is searched for."""

from dataclasses import dataclass

from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

MAX_BEAM = 100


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

    def __post_init__(self) -> None:
        super().__post_init__()
        shaped = self.sampling_topk or self.sampling_topp < 1 or self.temperature != 1
        if shaped and not self.sampling:
            raise NmtkitError("--sampling-topk, --sampling-topp and --temperature need --sampling.")

    @property
    def candidates(self) -> int:
        """Translations needed of each sentence."""
        return max(self.beam, self.nbest) if self.mbr else self.nbest

    @property
    def width(self) -> int:
        """Hypotheses for one request. Each sample is a request of its own."""
        return 1 if self.sampling else max(self.beam, self.nbest)

    @property
    def margin(self) -> float:
        """Pruning would leave too few when more than the best translation is wanted."""
        return float("inf") if self.exact or self.sampling or self.candidates > 1 else self.prune
