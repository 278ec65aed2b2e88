from collections.abc import Iterator

import pytest
from harness import SECRET, TOKEN, Proxy, Server

from tidepool import Client


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("data"))
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def variables(server: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    """Points every client at the test's own server."""
    monkeypatch.setenv("TIDEPOOL_URL", server.url)
    monkeypatch.setenv("TIDEPOOL_TOKEN", TOKEN)
    monkeypatch.setenv("WEBHOOK_SECRET", SECRET)


@pytest.fixture
def client() -> Iterator[Client]:
    with Client(retry_for=120) as client:
        yield client


@pytest.fixture
def proxy(server: Server) -> Iterator[Proxy]:
    proxy = Proxy(server)
    yield proxy
    proxy.close()
