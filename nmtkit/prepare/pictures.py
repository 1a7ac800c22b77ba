"""The pictures that corpora name: numbered as the text is read, and encoded once each."""

import hashlib
import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nmtkit.config.preparation import DEFAULT_NETWORK, PictureConfig
from nmtkit.data.manifest import DataFolder
from nmtkit.data.shards import NO_PICTURE, PICTURE_FILES, PictureStore
from nmtkit.errors import NmtkitError, counted
from nmtkit.parallel import in_blocks
from nmtkit.prepare.corpora import Pair, ParallelText
from nmtkit.terminal import progress
from nmtkit.text.lines import input_name
from nmtkit.vision.files import PictureFile

if TYPE_CHECKING:
    from nmtkit.vision.network import ImageNetwork

# For each core: enough to keep it busy, and few enough for the progress bar to move often.
_PICTURES_AT_ONCE = 64

logger = logging.getLogger(__name__)


class PictureCollector:
    def __init__(self, config: PictureConfig) -> None:
        self._config = config
        self._earlier = _store_of(config.reuse_images) if config.reuse_images else None
        if self._earlier and not config.image_network:
            self._record = self._earlier.network  # The network is loaded only for a new picture.
        else:
            self._record = self._network.record
        self._numbers: dict[bytes, int] = {}  # By the digest of the file.
        self._pictures: list[PictureFile] = []
        self._by_path: dict[str, int] = {}

    def numbered(self, text: ParallelText, scratch: Path) -> ParallelText:
        """A copy in `scratch`, whose last column is the number of each pair's picture."""
        with progress("Finding pictures") as advance:

            def rows() -> Iterator[Pair]:
                for row in self.rows(text):
                    yield row
                    advance(1)

            return text.copied(rows(), scratch, columns=3)

    def rows(self, text: ParallelText) -> Iterator[Pair]:
        """Each pair with its picture's number. Its path is in a side file or is the source."""
        name = input_name((text.side_files or text.paths)[0])
        for line, (source, target, *beside) in text.numbered():
            picture = PictureFile.listed(beside[0] if beside else source, f"{name}, line {line}")
            is_blank = not (picture.path or source.strip() or target.strip())
            yield source, target, str(NO_PICTURE if is_blank else self._number(picture))

    def write(self, folder: Path, trained_on: int) -> dict[str, Any]:
        """Write all features, and return the manifest's entry.

        Only the first `trained_on` pictures count towards the folder's fingerprint.
        """
        digests = list(self._numbers)
        (folder / PICTURE_FILES["digests"]).write_bytes(b"".join(digests))
        count = len(self._pictures)
        with (
            (folder / PICTURE_FILES["features"]).open("wb") as file,
            progress("Encoding pictures", count, "pictures") as advance,
        ):
            for grid in self._grids():
                file.write(grid.data)
                advance(1)
        return {
            "files": PICTURE_FILES,
            "count": count,
            "network": self._record._asdict(),
            "training_digest": hashlib.sha256(b"".join(digests[:trained_on])).hexdigest()[:16],
        }

    def _number(self, picture: PictureFile) -> int:
        if picture.path not in self._by_path:
            number = self._numbers.setdefault(picture.digest(), len(self._pictures))
            if number == len(self._pictures):
                self._pictures.append(picture)
            self._by_path[picture.path] = number
        return self._by_path[picture.path]

    def _grids(self) -> Iterator[np.ndarray]:
        earlier, known = self._earlier, {}
        if earlier:
            known = {earlier.digest(number): number for number in range(earlier.count)}
            reused = counted(len(known.keys() & self._numbers.keys()), "picture")
            logger.info(f"Taking the features of {reused} from {self._config.reuse_images}.")
        pairs = zip(self._numbers, self._pictures, strict=True)
        unknown = (picture for digest, picture in pairs if digest not in known)
        blocks = in_blocks(unknown, _PICTURES_AT_ONCE * self._config.cores)
        new = (grid for block in blocks for grid in self._network.grids(block))
        for digest in self._numbers:
            yield earlier.grids([known[digest]]) if earlier and digest in known else next(new)

    @cached_property
    def _network(self) -> "ImageNetwork":
        from nmtkit.vision.network import ImageNetwork

        config = self._config
        if self._earlier:
            return ImageNetwork.recorded(self._earlier.network, config.image_network, config)
        return ImageNetwork(config.image_network or DEFAULT_NETWORK, config)


def _store_of(folder: Path) -> PictureStore:
    if not (store := DataFolder.open(folder, splits=()).pictures):
        raise NmtkitError(f"{folder} holds no pictures. Leave out --reuse-images.")
    return store
