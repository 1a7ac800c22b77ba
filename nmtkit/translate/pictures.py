"""Which picture belongs to each line of a block, and what cannot be done with pictures."""

from collections.abc import Sequence
from dataclasses import replace

from nmtkit.config.translation import TranslationConfig
from nmtkit.data.shards import PictureStore
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.translate.blocks import Block
from nmtkit.vision.encoder import PictureEncoder
from nmtkit.vision.files import PictureFile


class Illustrator:
    """A captioner's lines are paths themselves. A blank line needs no picture."""

    def __init__(
        self, checkpoint: Checkpoint, config: TranslationConfig, store: PictureStore | None
    ) -> None:
        self.viewer, self.captions = PictureEncoder(checkpoint, config, store), checkpoint.captions

    def cells(self, block: Block) -> list[Features | None]:
        pictures = self._pictures(block)
        found = dict(zip(pictures, self.viewer.cells(list(pictures.values())), strict=True))
        return [found.get(index) for index in range(len(block.lines))]

    def stamps(self, block: Block) -> bytes:
        return b"".join(map(self.viewer.stamp, self._pictures(block).values()))

    def _pictures(self, block: Block) -> dict[int, PictureFile]:
        rows = zip(block.lines, block.images or block.lines, strict=True)
        return {
            index: PictureFile.listed(name, f"Line {block.first + index + 1}")
            for index, (line, name) in enumerate(rows)
            if line.strip()
        }


def for_captions(config: TranslationConfig, by_words: Sequence[object]) -> TranslationConfig:
    """There is no source word to link, to look up, or to put in an unknown one's place."""
    if config.print_alignment or config.pivot or any(by_words):
        raise NmtkitError(
            "A caption has no source text, which --glossary, --replace-unk, --pivot and "
            "--print-alignment need. `nmtkit align-viz` shows where its words looked."
        )
    return replace(config, unk="avoid") if config.unk == "replace" else config
