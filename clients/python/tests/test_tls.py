"""Both clients against a server whose certificate only the test trusts."""

import asyncio
import ssl
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Server

from tidepool import AsyncClient, Client, Unreachable


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("tls") / "server.pem"


@pytest.fixture(scope="module")
def url(tmp_path_factory: pytest.TempPathFactory, certificate: Path) -> Iterator[str]:
    server = Server(tmp_path_factory.mktemp("data"), certificate)
    yield server.url
    server.stop()


def test_the_blocking_client_grades_and_opens_a_terminal_over_tls(url: str, certificate: Path) -> None:
    with Client(url, retry_for=120, ssl=ssl.create_default_context(cafile=certificate)) as client:
        assert client.grade(language="bash", source="echo hi", expectedOutput="hi")["verdict"] == "ok"
        with client.lease(executionEnvironmentId=0) as lease, lease.terminal(command="cat", tty=False) as terminal:
            terminal.write("secret")
            terminal.end_input()
            assert "".join(output.text for output in terminal) == "secret"


def test_the_asynchronous_client_grades_and_opens_a_terminal_over_tls(url: str, certificate: Path) -> None:
    trust = ssl.create_default_context(cafile=certificate)

    async def main() -> None:
        async with (
            AsyncClient(url, retry_for=120, ssl=trust) as client,
            client.lease(executionEnvironmentId=0) as lease,
            lease.terminal(command="cat", tty=False) as terminal,
        ):
            terminal.write("secret")
            terminal.end_input()
            assert "".join([output.text async for output in terminal]) == "secret"
            run = await client.grade(language="bash", source="echo hi", expectedOutput="hi")
            assert run["verdict"] == "ok"

    asyncio.run(main())


def test_a_certificate_that_is_not_trusted_is_refused(url: str) -> None:
    with Client(url, retry_for=0) as client, pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        client.request("GET", "/whoami")
