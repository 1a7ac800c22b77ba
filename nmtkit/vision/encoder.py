"""The pictures of a model's input lines, as the model reads them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from nmtkit.config.translation import ModelUse
from nmtkit.data.shards import PictureStore
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.embeddings import cells_of
from nmtkit.vision.files import PictureFile

if TYPE_CHECKING:
    from nmtkit.vision.network import ImageNetwork


class PictureEncoder:
    """Gives pictures' features. Each is named by its path or, with a `store`, by its number."""

    def __init__(
        self, checkpoint: Checkpoint, use: ModelUse, store: PictureStore | None = None
    ) -> None:
        assert checkpoint.image_network
        self.record, self._config = checkpoint.image_network, checkpoint.config
        self._use, self._store = use, store
        if store and store.network.fingerprint != self.record.fingerprint:
            raise NmtkitError(
                f"The data holds features from {store.network.name}, which are not those of the "
                f"model's {self.record.name}. Give the pictures' paths, or prepare the data again."
            )

    def cells(self, pictures: Sequence[PictureFile]) -> list[Features]:
        """[cells, features] for each picture. A picture that is named twice is encoded once."""
        distinct: dict[str, PictureFile] = {}
        for picture in pictures:
            distinct.setdefault(picture.path, picture)
        if not distinct:
            return []
        if self._store:
            grids = self._store.grids(list(map(int, distinct)))
        else:
            grids = self._network.grids(list(distinct.values()))
        by_name = dict(zip(distinct, cells_of(self._config, grids), strict=True))
        return [by_name[picture.path] for picture in pictures]

    def stamp(self, picture: PictureFile) -> bytes:
        """A value that changes when the picture does."""
        return self._store.digest(int(picture.path)) if self._store else picture.stamp()

    @cached_property
    def _network(self) -> "ImageNetwork":
        from nmtkit.vision.network import ImageNetwork

        return ImageNetwork.recorded(self.record, self._use.image_network, self._use)
