"""`nmtkit info`."""

import json

import click


@click.command()
@click.argument("path", default="checkpoints", envvar="NMTKIT_MODEL")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def info(path: str, as_json: bool) -> None:
    """Describe a model or a data folder.

    PATH is a folder from `preprocess`, or anything that `translate -m` takes, with the same
    default.
    """
    from nmtkit.cli.descriptions import describe, description_lines

    found = describe(path)
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(description_lines(found)))
