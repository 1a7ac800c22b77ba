"""Refusing an input that is given twice, of which click would silently keep the last."""

import copy

import click

# The options of text or path type that are settings, not inputs. A later value overrides an
# earlier one, as it does for every number and choice, so a script can append to its usual flags.
_SETTINGS = {
    *("--arch", "--max-time", "--device", "--encoding", "--length-buckets"),
    *("--output", "--destdir", "--save-dir", "--tensorboard-logdir"),
}


def refuse_repeated_inputs(command: click.Command, words: list[str]) -> None:
    if isinstance(command, click.Group):
        if words and words[0] in command.commands:
            refuse_repeated_inputs(command.commands[words[0]], words[1:])
        return
    parameters = [copy.copy(parameter) for parameter in command.params]
    inputs = list(filter(_is_single_input, parameters))
    for option in inputs:
        option.multiple = True
    collector = click.Command(command.name, params=parameters)
    # Other mistakes are left to the real parse.
    parser = collector.make_parser(click.Context(collector, resilient_parsing=True))
    given, *_ = parser.parse_args(list(words))
    for option in inputs:
        if len(values := list(dict.fromkeys(given.get(str(option.name), ())))) > 1:
            raise click.UsageError(
                f"{option.opts[-1]} takes one value, but is given {' and '.join(values)}. "
                "Keep one, or run the command once for each."
            )


def _is_single_input(parameter: click.Parameter) -> bool:
    if not isinstance(parameter, click.Option) or parameter.multiple:
        return False
    is_text = parameter.type.name.lower() in ("text", "path")
    return is_text and _SETTINGS.isdisjoint(parameter.opts)
