"""Seeded damage to every kind of file that Stoker parses. Each module has a table of `KINDS`."""
