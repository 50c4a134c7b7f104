"""The `stoker` command."""

import sys
import warnings

import typer

from stoker.cli.bench import bench
from stoker.cli.check import check
from stoker.cli.devices import devices
from stoker.cli.inspect import inspect
from stoker.cli.preview import preview
from stoker.cli.stream import stream
from stoker.cli.volume import app as volume_app
from stoker.errors import StokerError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(inspect)
app.command()(check)
app.command()(preview)
app.command()(bench)
app.command()(devices)
app.add_typer(volume_app, name="volume")
app.command()(stream)


@app.callback()
def _about() -> None:
    """Stoker keeps accelerators fed."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except StokerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
