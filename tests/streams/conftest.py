import pytest

from tests.streams.postgres import Server


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server of the tests' own, on a socket in its own folder."""
    programs = Server.find_programs()
    if programs is None:
        pytest.skip("needs PostgreSQL's initdb and pg_ctl")
    with Server(programs) as server:
        yield server
