"""A database, reached through SQLAlchemy, whose password appears in no message."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError, DataError, StokerError, import_extra, install_hint
from stoker.streams.extras import library

# Without these, a peer that vanishes without a word is noticed only after hours.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}


class Unreachable(DataError):
    """A failure that may pass: a lost connection, a server that restarts, a locked file."""


class Database:
    """A SQL database, which opens connections and turns their errors into Stoker's."""

    def __init__(self, address: str | os.PathLike[str]) -> None:
        extra = "postgres" if str(address).startswith("postgres") else "streams"
        sqlalchemy = import_extra("sqlalchemy", extra)
        url = _parse_url(address)
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._secrets = [url.password]
        for key, value in url.query.items():
            if "pass" in key.lower():  # A key that is repeated has a tuple of values.
                self._secrets += [value] if isinstance(value, str) else value
        self.dialect = url.get_backend_name()
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            self.dialect = "postgresql"
            url = url.set(
                drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query)
            )
        elif self.dialect == "sqlite" and "uri" not in url.query:
            # Connecting would create it.
            if not Path(url.database or "").is_file():
                raise DataError(f"the SQLite file {url.database or ''} does not exist")
            url = url.set(database=str(Path(url.database).absolute()))
        try:
            self._engine = sqlalchemy.create_engine(
                url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
            )
        except ImportError as error:
            hint = f"; {install_hint('postgres')}" if self.dialect == "postgresql" else ""
            raise StokerError(f"{error.name} cannot be imported{hint}") from None
        except sqlalchemy.exc.ArgumentError as error:
            raise ConfigError(self._describe(error)) from None

    @contextlib.contextmanager
    def connect(self) -> Iterator[Any]:
        errors = library("sqlalchemy").exc
        try:
            with self._engine.connect() as connection:
                yield connection
        except errors.SQLAlchemyError as error:
            kind = Unreachable if self._may_pass(error) else DataError
            raise kind(self._describe(getattr(error, "orig", error))) from None

    def _may_pass(self, error: Any) -> bool:
        if self.dialect == "sqlite":
            code = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
            return code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        lost = getattr(error, "connection_invalidated", False)
        return lost or isinstance(error, library("sqlalchemy").exc.OperationalError)

    def _describe(self, error: BaseException) -> str:
        cause = str(error).strip().partition("\n")[0]
        for secret in filter(None, self._secrets):
            cause = cause.replace(secret, "***")
        return f"{self.name}: {cause}"


def _parse_url(address: str | os.PathLike[str]) -> Any:
    sqlalchemy = library("sqlalchemy")
    if isinstance(address, os.PathLike) or os.path.isfile(str(address)):  # noqa: PTH113
        return sqlalchemy.URL.create("sqlite", database=os.fspath(address))
    try:
        url = sqlalchemy.make_url(address)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    # A bare @ in a password would put the rest of it in the host or database name.
    if url is None or (url.password is not None and "@" in f"{url.host}{url.database}"):
        raise ConfigError(
            "the database is neither a SQLite file that exists nor a URL such as "
            "postgresql://user:password@host/name; write an @ in a password as %40"
        )
    return url
