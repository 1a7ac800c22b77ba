"""Flags derived from settings classes or read from `--config`, and those that commands share."""

import functools
import gc
import sys
from collections.abc import Callable
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import click

from nmtkit.config.schema import Option, Settings

Command = Callable[..., Any]

# Not checked for existence here: the readers give the better message.
PATH = click.Path(path_type=Path)


def settings(parameter: str, group: type[Settings]) -> Callable[[Command], Command]:
    """Give a command one flag for each field of `group`, and pass it the built `parameter`."""
    options = list(group.options())

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def build(**values: Any) -> Any:
            chosen = {option.name: values.pop(option.name) for option in options}
            return command(**values, **{parameter: group(**chosen)})

        for option in reversed(options):
            flag(option)(build)
        return build

    return decorate


def flag(option: Option) -> Callable[[Command], Command]:
    names = [option.short, option.flag] if option.short else [option.flag]
    details: dict[str, Any] = {"help": option.help}
    if option.default is MISSING:
        details["required"] = True
    else:
        details |= {"default": option.default, "show_default": option.default is not False}
    if option.kind is not bool:
        details["type"] = click.Choice(option.choices) if option.choices else option.kind
    elif option.default is False:
        details["is_flag"] = True
    else:
        names[-1] += f"/--no-{option.flag[2:]}"
    return click.option(*names, **details)


def collect_garbage_seldom() -> None:
    """Collections that visit numba's many objects would take a fifth of a short run."""
    gc.set_threshold(100_000)
    click.get_current_context().call_on_close(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would list its uncollected objects on stderr, as leaks.
        gc.freeze()


encoding = click.option(
    "--encoding",
    default="utf-8",
    show_default=True,
    help="Encoding of the input text, or FILE=NAME for one file.",
)

images = click.option(
    "--images", type=PATH, help="The path of each line's picture, for a multimodal model."
)

_MODEL: dict[str, Any] = {"envvar": "NMTKIT_MODEL", "metavar": "MODEL"}
_MODEL_HELP = "A run folder, a checkpoint, a Hugging Face folder or a hub name."
_MODEL_DEFAULT = "  [default: $NMTKIT_MODEL, else checkpoints]"


class _ModelName(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]  # click would split a folder's name at its spaces.


model = click.option(
    "-m", "--model", default="checkpoints", help=_MODEL_HELP + _MODEL_DEFAULT, **_MODEL
)
models = click.option(
    "-m",
    "--model",
    "models",
    type=_ModelName(),
    multiple=True,
    default=["checkpoints"],
    help=f"{_MODEL_HELP} Repeat it for an ensemble.{_MODEL_DEFAULT}",
    **_MODEL,
)


def _load(context: click.Context, own: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    import difflib
    import tomllib

    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise click.ClickException(f"{path} is not TOML in UTF-8: {error}.") from error
    names = [str(each.name).replace("_", "-") for each in context.command.params if each is not own]
    context.default_map = {}
    for key, value in values.items():
        if isinstance(value, dict | list):
            raise click.ClickException(f"{path}: write {key} as one line, `option = value`.")
        if key.replace("_", "-") not in names:
            close = difflib.get_close_matches(key, names, 1)
            hint = f"Did you mean {close[0]}?" if close else f"See `{context.command_path} -h`."
            raise click.ClickException(f"{path}: there is no option {key}. {hint}")
        # As text, a value is checked just as a flag's is; click would round 1.5 for an integer.
        context.default_map[key.replace("-", "_")] = str(value)


config_file = click.option(
    "--config",
    type=PATH,
    is_eager=True,
    expose_value=False,
    callback=_load,
    help='A TOML file of options, such as `max-time = "10m"`. Flags win over it.',
)
