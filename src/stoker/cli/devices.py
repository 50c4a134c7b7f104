"""`stoker devices`."""

from rich.console import Console
from rich.table import Table
from rich.text import Text


def devices() -> None:
    """List the devices that work, and for the others why not and what to install."""
    from stoker.devices.registry import survey

    table = Table("device", "works", box=None, pad_edge=False)
    table.add_column("details", overflow="fold")
    for status in survey():
        verdict = Text("yes", "green") if status.works else Text("no", "red")
        table.add_row(status.name, verdict, Text(status.detail))
    Console().print(table)
