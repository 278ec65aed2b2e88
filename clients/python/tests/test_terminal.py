import asyncio
import random

import pytest
from harness import Proxy, Server, eventually

from tidepool import AsyncClient, Client, Terminal, Unreachable

# It is larger than every window, so bytes are under way in both directions at each fault.
DATA = random.Random(1).randbytes(8 << 20)


def read_until(terminal: Terminal, words: str) -> str:
    text = ""
    while words not in text:
        text += next(terminal).text
    return text


def test_no_byte_is_lost_or_repeated_when_the_server_is_killed(server: Server, client: Client) -> None:
    crashes, echoed = [1, 3 << 20], bytearray()
    with client.lease(executionEnvironmentId=0) as lease, lease.terminal(command="cat", tty=False) as terminal:
        terminal.write(DATA)
        terminal.end_input()
        for output in terminal:
            echoed += output.data
            if crashes and len(echoed) >= crashes[0]:
                crashes.pop(0)
                server.restart()
        assert terminal.wait()["exitCode"] == 0
    assert not crashes and len(echoed) == len(DATA) and bool(echoed == DATA)


def test_a_writer_that_drains_loses_nothing_either(server: Server) -> None:
    async def main() -> bytes:
        async with (
            AsyncClient() as client,
            client.lease(executionEnvironmentId=0) as lease,
            lease.terminal(command="cat", tty=False) as terminal,
        ):

            async def write() -> None:
                for start in range(0, len(DATA), 1 << 16):
                    terminal.write(DATA[start : start + (1 << 16)])
                    if start == 4 << 20:
                        await asyncio.to_thread(server.restart)
                    await terminal.drain()
                terminal.end_input()

            writer = asyncio.create_task(write())
            echoed = b"".join([output.data async for output in terminal])
            await writer
            return echoed

    assert bool(asyncio.run(main()) == DATA)


def test_a_connection_that_falls_silent_is_replaced(proxy: Proxy, client: Client) -> None:
    with (
        client.lease(executionEnvironmentId=0) as lease,
        Client(proxy.url, heartbeat=0.5) as proxied,
        proxied.runner(lease.id).terminal(command="cat", tty=False) as terminal,
    ):
        terminal.write("one ")
        read_until(terminal, "one ")
        proxy.silence()
        terminal.write("two")
        terminal.end_input()
        assert "".join(output.text for output in terminal) == "two"


@pytest.mark.parametrize("passes_handshake", [False, True])
def test_a_drop_before_the_start_runs_the_command_once(proxy: Proxy, passes_handshake: bool) -> None:
    proxy.starts_to_lose, proxy.passes_handshake = 2, passes_handshake
    with Client(proxy.url, retry_for=120) as client, client.lease(executionEnvironmentId=0) as lease:
        with lease.terminal(command="echo once | tee -a log; cat", tty=False) as terminal:
            terminal.write("typed")
            terminal.end_input()
            assert "".join(output.text for output in terminal) == "once\ntyped"
        # This one is likely to end while there is no connection.
        proxy.starts_to_lose += 2
        with lease.terminal(command="echo quick | tee -a log", tty=False) as terminal:
            assert "".join(output.text for output in terminal) == "quick\n"
        assert (proxy.starts_to_lose, lease.download("log")) == (0, b"once\nquick\n")


@pytest.mark.parametrize("passes_handshake", [False, True])
def test_a_terminal_that_never_starts_is_given_up(proxy: Proxy, client: Client, passes_handshake: bool) -> None:
    proxy.starts_to_lose, proxy.passes_handshake = 1 << 30, passes_handshake
    with (
        client.lease(executionEnvironmentId=0) as lease,
        Client(proxy.url, retry_for=0.2) as proxied,
        pytest.raises(Unreachable, match="cannot be opened"),
        proxied.runner(lease.id).terminal(command="cat"),
    ):
        pass


def test_streams_characters_sizes_and_signals_arrive(client: Client) -> None:
    command = r"""trap 'echo caught >&2; exit 9' INT
        printf '\303'; read -rs; printf '\274 '; stty size; while :; do sleep 0.05; done"""
    with client.lease(executionEnvironmentId=0) as lease, lease.terminal(command=f"stty -echo; {command}") as terminal:
        first = next(terminal)
        assert (first.data, first.text) == (b"\xc3", "")
        with pytest.raises(ValueError, match="65535"):
            terminal.resize(0, 30)
        terminal.resize(100, 30)
        terminal.write("\n")
        assert read_until(terminal, "\n") == "ü 30 100\r\n"
        terminal.signal("SIGINT")
        assert "".join(output.text for output in terminal if output.stream == "stderr") == "caught\n"
        assert terminal.wait()["exitCode"] == 9


def test_leaving_kills_a_program_unless_it_is_detached(client: Client) -> None:
    with client.lease(executionEnvironmentId=0) as lease:
        with lease.terminal(command="sleep 100"):
            assert len(lease.executions()) == 1
        eventually(lambda: not lease.executions())

        with lease.terminal(command="cat", tty=False, detach=True) as first:
            first.write("before ")
        with lease.attach(first.execution_id) as second:
            assert read_until(second, "before ") == "before "
            second.write("after")
            assert read_until(second, "after") == "after"


def test_a_watcher_that_falls_behind_counts_what_it_missed(client: Client) -> None:
    with (
        client.lease(executionEnvironmentId=0) as lease,
        lease.terminal(command="read -r; head -c 8M /dev/zero", tty=False) as owner,
        lease.attach(owner.execution_id, "watch") as watcher,
    ):
        owner.write("\n")
        assert sum(len(output.data) for output in owner) == 8 << 20
        seen = sum(len(output.data) for output in watcher)
        assert watcher.skipped == (8 << 20) - seen > 0


def test_a_terminal_that_cannot_be_resumed_says_so(server: Server, proxy: Proxy, client: Client) -> None:
    with (
        client.lease(executionEnvironmentId=0) as lease,
        Client(proxy.url) as proxied,
        proxied.runner(lease.id).terminal(command="sleep 100") as terminal,
    ):
        proxy.silence()
        lease.release()
        # The next server knows nothing of how the program ended.
        server.restart()
        proxy.cut()
        with pytest.raises(Unreachable, match="cannot be resumed"):
            terminal.wait()
