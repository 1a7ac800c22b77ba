"""The `nmtkit` command: finds the subcommand, and turns mistakes into one message."""

import copy
import importlib
import logging
import signal
import sys
from typing import Any

import click

from nmtkit.errors import NmtkitError
from nmtkit.version import VERSION

# The options of text or path type that are settings, not inputs. A later value overrides an
# earlier one, as it does for every number and choice, so a script can append to its usual flags.
_SETTINGS = {
    *("--arch", "--max-time", "--device", "--encoding", "--length-buckets"),
    *("--output", "--destdir", "--save-dir", "--tensorboard-logdir"),
}

COMMANDS = (
    "train-bpe",
    "preprocess",
    "train",
    "translate",
    "score",
    "ratings",
    "align-viz",
    "export",
    "info",
)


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


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        return getattr(importlib.import_module(f"nmtkit.cli.{name}"), name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command:
            refuse_repeated_inputs(command, words)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.Exit):
            raise  # click ends quietly, as `| head` and --help expect.
        except click.ClickException as error:
            if (message := _sanitize(error.format_message())) == error.format_message():
                raise
            if isinstance(error, click.UsageError):
                raise click.UsageError(message, error.ctx) from error
            raise click.ClickException(message) from error
        except NmtkitError as error:
            raise click.ClickException(_sanitize(str(error))) from error
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(_sanitize(f"{place}{error.strerror or error}")) from error
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError):
                from nmtkit.kernels.fallback import is_out_of_memory  # Late, for a quick start.

                if not is_out_of_memory(error):
                    raise
            advice = "Free some, or choose a smaller model or another --device."
            raise click.ClickException(f"Out of memory. {advice}") from error


def _sanitize(message: str) -> str:
    """Messages quote file names and text, whose escape codes must not reach the terminal."""
    from nmtkit.terminal import sanitize_message

    return sanitize_message(message)


class NoticeHandler(logging.Handler):
    """Writes to whatever stderr is at the time, so that a live display can redirect it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_sanitize(record.getMessage()), file=sys.stderr, flush=True)


def _terminate(number: int, _: object) -> None:
    """Exit by an exception, which removes half-written files and waits for threads.

    Further signals are ignored, since Slurm and torchrun each pass one on.
    """
    signal.signal(number, lambda *_: None)
    sys.exit(128 + number)


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION)
def main() -> None:
    """Train neural translation models, translate with them and score the result."""
    logger = logging.getLogger("nmtkit")
    logger.handlers = [NoticeHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    signal.signal(signal.SIGTERM, _terminate)
