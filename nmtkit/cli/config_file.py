"""`--config FILE`: any of a command's options from a TOML file."""

from pathlib import Path

import click

from nmtkit.cli.options import PATH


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
