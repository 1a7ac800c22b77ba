"""How an option is declared, checked and read back from JSON or TOML."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Self, Union, get_args, get_origin, get_type_hints

from nmtkit.errors import NmtkitError

# Bounds every number that declares no maximum, so that it is finite and fits the kernels' int32.
LARGEST = 10**9
# Seeds come from clocks, and a very large limit is a way to say that there is none.
_LARGER: dict[str, float] = {"max_ratio": math.inf}
_LARGER |= dict.fromkeys(("seed", "max_update", "max_epoch", "max_line_bytes"), 2**63 - 1)


def option(
    default: Any = MISSING,
    *,
    help: str,
    short: str | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
) -> Any:
    """Declare a field of a `Settings` class."""
    metadata = {"help": help, "short": short, "minimum": minimum, "maximum": maximum}
    return field(default=default, metadata=metadata)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


class Option(NamedTuple):
    """All that is known of one field."""

    name: str
    kind: type
    choices: tuple[str, ...]
    optional: bool
    default: Any
    help: str
    short: str | None
    minimum: float | None
    maximum: float | None

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    def check(self, value: Any) -> None:
        if value is None and self.optional:
            return
        largest = _LARGER.get(self.name, LARGEST)
        if self.choices and value not in self.choices:
            wanted = "one of " + ", ".join(self.choices)
        elif not issubclass(type(value), int | float if self.kind is float else self.kind):
            wanted = f"of type {self.kind.__name__}"
        elif self.kind is str and re.search(r"\d{100}", value):  # As in --max-time or --lines.
            wanted = "a smaller number"
        elif self.kind not in (int, float):
            return
        elif not value >= (least := -largest if self.minimum is None else self.minimum):
            wanted = f"at least {least:,}"
        elif not value <= (most := largest if self.maximum is None else self.maximum):
            wanted = f"at most {most:,}"
        else:
            return
        raise NmtkitError(f"{self.flag} must be {wanted}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of options. Flags and saved configuration are derived from its fields."""

    def __post_init__(self) -> None:
        for declared in self.options():
            declared.check(getattr(self, declared.name))

    @classmethod
    def options(cls) -> Iterator[Option]:
        hints = get_type_hints(cls)
        for declared in fields(cls):
            hint = hints[declared.name]
            members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            choices = get_args(members[0]) if get_origin(members[0]) is Literal else ()
            kind = str if choices else members[0]
            optional = NoneType in members
            yield Option(
                declared.name, kind, choices, optional, declared.default, **declared.metadata
            )

    @classmethod
    def values_in(cls, settings: "Settings") -> dict[str, Any]:
        """The values of this class's options, taken from an instance of a subclass."""
        return {declared.name: getattr(settings, declared.name) for declared in fields(cls)}

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Build from stored values, refusing keys that this class does not have."""
        if unknown := values.keys() - {declared.name for declared in fields(cls)}:
            raise NmtkitError(f"Unknown settings: {', '.join(sorted(unknown))}.")
        return cls(**values)
