"""The `stoker` command."""

import sys

import typer

from stoker.errors import StokerError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _about() -> None:
    """Stoker keeps accelerators fed."""


def main() -> None:
    try:
        app()
    except StokerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
