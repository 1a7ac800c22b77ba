"""Moses tokenization and truecasing."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Moses:
    language: str

    def description(self) -> dict[str, Any]:
        return asdict(self)

    def apply(self, text: str) -> str:
        raise NotImplementedError

    def undo(self, text: str) -> str:
        raise NotImplementedError
