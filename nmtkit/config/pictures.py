"""Which network looks at pictures, and what data folders and models record of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.runtime import DeviceConfig
from nmtkit.config.schema import option

DEFAULT_NETWORK = "microsoft/resnet-50"
# The source language of a model that reads nothing but pictures, and the suffix of their lists.
IMAGES = "images"


class NetworkRecord(NamedTuple):
    name: str  # On the hub, or an absolute path.
    fingerprint: str  # Of its weights, and of how it takes pixels.
    rows: int
    columns: int
    width: int  # Features of a cell.

    @property
    def cells(self) -> int:
        return self.rows * self.columns


@dataclass(frozen=True, kw_only=True)
class PictureConfig(DeviceConfig):
    image_network: str | None = option(
        None, help=f"A Hugging Face folder or hub name, for --images.  [default: {DEFAULT_NETWORK}]"
    )
    reuse_images: Path | None = option(
        None, help="Take the network, and the features that it has given, from this data folder."
    )
