"""The settings that a run records, so that it resumes with them and can tell when they change."""

from dataclasses import dataclass, field, fields
from typing import Any

from nmtkit.config.schema import flag_of
from nmtkit.config.training import Budget, RecipeConfig

SETTINGS_FILE = "settings.json"

# The options that decide, with the data, the architecture and the budget, what model comes out.
RECIPE = (
    *(option.name for option in fields(RecipeConfig)),
    *("seed", "max_tokens", "update_freq", "warmup_updates", "validate_interval_updates"),
)
# Those that a resumed run keeps unless they are given. Forgetting the last two would delete files.
KEPT = (*RECIPE, "keep_checkpoints", "average_checkpoints")
BUDGET = tuple(option.name for option in fields(Budget))

Values = dict[str, Any]


@dataclass
class RunSettings:
    # KEPT, where None is a default that varies over the run; BUDGET; data, version, device, ranks.
    values: Values = field(default_factory=dict)
    changes: list[Values] = field(default_factory=list)  # Each has update, name, old and new.
    recorded_from: int = 0  # The update, in a run that began before settings were recorded.
    bleu_signatures: dict[str, str] = field(default_factory=dict)


def changes_between(old: Values, new: Values, update: int = 0) -> list[Values]:
    return [
        {"update": update, "name": name, "old": old[name], "new": value}
        for name, value in new.items()
        if name in old and spelled(name, old[name]) != spelled(name, value)
    ]


def describe_change(change: Values) -> str:
    name = change["name"]
    return f"{label_of(name)} from {spelled(name, change['old'])} to {spelled(name, change['new'])}"


def label_of(name: str) -> str:
    return flag_of(name) if name in KEPT + BUDGET else name


def spelled(name: str, value: Any) -> str:
    if value is None:
        return "none" if name in (*BUDGET, "average_checkpoints") else "automatic"
    return f"{value:g}" if isinstance(value, float) else str(value)
