"""`stoker check`."""

import functools

import typer
from rich.console import Console
from rich.progress import Progress

from stoker.cli import sources, storage
from stoker.sources.damage import DamageSearch
from stoker.sources.text import printable
from stoker.units import format_bytes


def check(
    paths: sources.PathsArgument,
    *,
    options: sources.Options,
) -> None:
    """Decode everything, and list what is damaged. The exit status is 1 if anything is."""
    access = {name: options.pop(name) for name in storage.NAMES if name in options}
    problems = 0
    # Rich moves printed lines above the bar, to standard error, which would empty a pipe.
    bar = Progress(console=Console(stderr=True), redirect_stdout=Console().is_terminal)
    with bar as progress:
        advance = functools.partial(progress.advance, progress.add_task("Decoding", total=1))
        search = DamageSearch(sources.one_or_all(paths), options, access, advance)
        for problem in search:
            problems += 1
            print(printable(problem))
    found = f"{problems or 'No'} problem{'s' * (problems != 1)}"
    arrays = f"{search.arrays:,} array{'s' * (search.arrays != 1)}"
    print(f"{found} in {arrays}, {format_bytes(search.decoded_bytes)} decoded")
    raise typer.Exit(1 if problems else 0)
