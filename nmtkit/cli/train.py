"""`nmtkit train`."""

import sys
import time
from pathlib import Path

import click
from click.core import ParameterSource

from nmtkit.cli.options import PATH, config_file, settings
from nmtkit.config.training import Budget, ModelChoice, RecipeConfig, TrainingConfig


@click.command()
@click.argument("data", type=PATH, default="data-bin")
@config_file
@settings("choice", ModelChoice)
@settings("budget", Budget)
@settings("recipe", RecipeConfig)
@settings("options", TrainingConfig)
def train(
    data: Path, choice: ModelChoice, budget: Budget, recipe: RecipeConfig, options: TrainingConfig
) -> None:
    """Train a model, or resume a run.

    DATA is a folder made by `preprocess`, by default data-bin. The learning rate follows the
    budget that --max-time, --max-update or --max-epoch sets. With none of them, training goes on
    until validation stops improving. A resumed run keeps the recipe and seed that it recorded,
    except for the flags that are given.
    """
    started = time.monotonic()  # The imports count against --max-time too.
    from nmtkit.train import trainer
    from nmtkit.train.settings import RunRequest

    context = click.get_current_context()
    source = context.get_parameter_source
    given = frozenset(name for name in context.params if source(name) != ParameterSource.DEFAULT)
    request = RunRequest(data, choice, budget, recipe, options, given)
    if interruption := trainer.train(request, started):
        sys.exit(128 + interruption)
