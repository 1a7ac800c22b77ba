"""The key to a rating sheet: which line and which systems each row stands for."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from nmtkit.errors import NmtkitError

FORMAT_VERSION = 1


class Item(NamedTuple):
    line: int  # From 1.
    systems: list[str]  # Several, if they translated the whole document alike.


class Key(NamedTuple):
    systems: list[str]
    lowest: int
    highest: int
    items: dict[str, Item]  # By the id in the sheet.

    def as_json(self) -> str:
        items = {code: item._asdict() for code, item in self.items.items()}
        stamp = {"format": "nmtkit-rating-key", "format_version": FORMAT_VERSION}
        return json.dumps({**stamp, **self._asdict(), "items": items}, indent=1) + "\n"

    @classmethod
    def load(cls, path: Path) -> Self:
        advice = "Give --key the file that `nmtkit ratings export` wrote with the sheet."
        try:
            saved = json.loads(path.read_bytes())
            if (version := saved["format_version"]) > FORMAT_VERSION:
                raise NmtkitError(
                    f"{path} has key format {version}, and this nmtkit reads up to "
                    f"{FORMAT_VERSION}. Upgrade nmtkit."
                )
            items = {code: Item(**item) for code, item in saved["items"].items()}
            return cls(saved["systems"], saved["lowest"], saved["highest"], items)
        except FileNotFoundError as error:
            raise NmtkitError(f"There is no key at {path}. {advice}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise NmtkitError(f"{path} is not the key to a rating sheet. {advice}") from error
