"""Which network looks at pictures, and what data folders and models record of it."""

from typing import NamedTuple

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
