import pytest

from tests.servers import http_server


@pytest.fixture
def tamper(monkeypatch):
    """Have `change(handler, status, headers, body)` give the last three for each answer."""

    def install(change):
        answer = http_server._Handler._answer
        monkeypatch.setattr(
            http_server._Handler, "_answer", lambda x, *rest: change(x, *answer(x, *rest))
        )

    return install
