"""`nmtkit info`."""

import json

import click
from click.core import ParameterSource


@click.command()
@click.argument("path", default="checkpoints", envvar="NMTKIT_MODEL")
@click.option(
    "--device",
    is_flag=False,
    flag_value="auto",
    metavar="[DEVICE]",
    help="Describe this machine instead: what will run on it, why, and how fast. "
    "DEVICE is cpu, cuda or cuda:N.  [default: the one that other commands choose]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_context
def info(context: click.Context, path: str, device: str | None, as_json: bool) -> None:
    """Describe a model, a data folder or this machine.

    PATH is a folder from `preprocess`, or anything that `translate -m` takes, with the same
    default.
    """
    if device is None:
        from nmtkit.cli.descriptions import describe, description_lines

        found = describe(path)
        click.echo(json.dumps(found, indent=2) if as_json else "\n".join(description_lines(found)))
        return
    if context.get_parameter_source("path") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--device describes the machine, and takes no PATH.")
    from nmtkit.cli.device_report import describe_machine

    if as_json:
        rows = {label.lower().replace(" ", "_"): text for label, text in describe_machine(device)}
        click.echo(json.dumps({"kind": "machine", **rows}, indent=2))
    else:
        for label, text in describe_machine(device):
            click.echo(f"{label:14}  {text}")
