"""The `stoker` command."""

import sys
import warnings
from typing import Annotated

import typer

from stoker.cli.bench import bench
from stoker.cli.check import check
from stoker.cli.devices import devices
from stoker.cli.inspect import inspect
from stoker.cli.preview import preview
from stoker.cli.sources import takes_options
from stoker.cli.stream import stream
from stoker.cli.textures import app as textures_app
from stoker.cli.version import show_version
from stoker.cli.volume import app as volume_app
from stoker.errors import DeviceError, StokerError
from stoker.sources.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(takes_options(inspect))
app.command()(takes_options(check, without="decode"))
app.command()(takes_options(preview))
app.command()(takes_options(bench))
app.command()(devices)
app.add_typer(volume_app, name="volume")
app.command()(stream)
app.add_typer(textures_app, name="textures")


_VERSION = typer.Option(
    "--version",
    callback=show_version,
    is_eager=True,
    help="Show versions, and the routes that work.",
)


@app.callback()
def _about(version: Annotated[bool, _VERSION] = False) -> None:
    """Stoker keeps accelerators fed."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        app()
    except StokerError as error:
        # Messages quote names from files. Only a device's build log has several lines of its own.
        lines = str(error).split("\n") if isinstance(error, DeviceError) else [str(error)]
        print("error: " + "\n".join(map(printable, lines)), file=sys.stderr)
        sys.exit(1)
