"""A running program's input and output, carried over as many connections as it takes."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, Self

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from ._errors import TidepoolError, Unreachable
from ._protocol import Output, Protocol
from ._transport import ANSWER_TIMEOUT, CONNECT_TIMEOUT, REFUSED_FOR_NOW, Settings, backoff, is_loopback
from .models import ExecutionEnd

# After these close codes the execution is over. Any other end of a connection can be resumed.
FINAL_CLOSE_CODES = {1000, 1002, 1008, 1009}
CLOSE_TIMEOUT = 2.0

Signal = Literal["SIGHUP", "SIGINT", "SIGQUIT", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGTERM", "SIGCONT", "SIGTSTP"]


class AsyncTerminal:
    """Iterate over it for the output. After a dropped connection or a restart, no byte is lost or repeated."""

    def __init__(self, url: str, execution_id: str, settings: Settings) -> None:
        self.execution_id = execution_id
        # With the key, the used ticket leads to the same execution again, until `start` has brought the `resumeUrl`.
        self._first_url = f"{url}&retryKey={secrets.token_hex(16)}"
        self._socket: ClientConnection | None = None
        self._settings = settings
        self._protocol = Protocol()
        self._failure: Exception | None = None
        self._is_due = asyncio.Event()
        self._has_changed = asyncio.Event()
        self._task = asyncio.create_task(self._carry())

    @property
    def exit(self) -> ExecutionEnd | None:
        """How the program ended, once that is known."""
        return self._protocol.exit

    @property
    def skipped(self) -> int:
        """The bytes that a watcher has missed by falling behind."""
        return self._protocol.skipped

    def write(self, data: str | bytes) -> None:
        """Adds to the program's input. It never waits: what the program has not taken stays in memory."""
        self._protocol.write(data.encode() if isinstance(data, str) else data)
        self._is_due.set()

    async def drain(self) -> None:
        """Waits until at most 512 KiB of input are unconfirmed, or the program has ended."""
        while self._protocol.is_input_backed_up and self.exit is None:
            await self._change()

    def end_input(self) -> None:
        """Ends the input, after all that was written."""
        self._protocol.end_input()
        self._is_due.set()

    def resize(self, cols: int, rows: int) -> None:
        self._protocol.resize(cols, rows)
        self._is_due.set()

    def signal(self, name: Signal) -> None:
        """Signals the foreground process group. It overtakes input that waits."""
        self._protocol.signal(name)
        self._is_due.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        while (output := self._protocol.read()) is None:
            if self.exit is not None:
                raise StopAsyncIteration
            await self._change()
        self._is_due.set()
        return output

    async def wait(self) -> ExecutionEnd:
        """Drops the output that has not been read, and returns how the program ended."""
        async for _ in self:
            pass
        assert self.exit is not None
        return self.exit

    async def _change(self) -> None:
        """Waits for a message, or raises the reason why none will come."""
        if self._failure:
            raise self._failure
        self._has_changed.clear()
        await self._has_changed.wait()

    async def _close(self) -> None:
        self._task.cancel()
        self._failure = self._failure or TidepoolError("the terminal is closed")
        self._has_changed.set()
        await asyncio.wait([self._task])
        if self._socket is None:
            return
        # What is due leaves first, since a detached program outlives this connection.
        with suppress(ConnectionClosed, TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._flush(self._socket)
        await self._socket.close()

    async def _carry(self) -> None:
        try:
            await self._connect_until_exit()
        except Exception as error:  # noqa: BLE001 (the reader raises it)
            self._failure = error
            self._has_changed.set()

    async def _connect_until_exit(self) -> None:
        protocol = self._protocol
        failures, deadline = 0, 0.0
        while True:
            url = f"{protocol.resume_url}&offset={protocol.received}" if protocol.resume_url else self._first_url
            cause: Exception | None = None
            try:
                self._socket = await _connect(url, self._settings)
            except (OSError, WebSocketException) as error:
                cause = error
            else:
                await self._serve(self._socket)
                if self.exit is not None:
                    return
                if protocol.is_live:
                    failures = 0
                protocol.disconnected()
                # A close frame would kill the program.
                self._socket.transport.abort()
            if failures == 0:
                deadline = time.monotonic() + (
                    protocol.resume_time if protocol.resume_url else self._settings.retry_for
                )
            status = cause.response.status_code if isinstance(cause, InvalidStatus) else 0
            is_over = 400 <= status < 500 and status not in REFUSED_FOR_NOW
            if is_over or time.monotonic() >= deadline:
                step = "resumed" if protocol.resume_url else "opened"
                raise Unreachable(f"the terminal cannot be {step}: {cause or 'the connection was lost'}") from cause
            failures += 1
            await asyncio.sleep(backoff(failures))

    async def _serve(self, socket: ClientConnection) -> None:
        """Serves one connection, until the program has ended or the connection is lost."""
        sender = asyncio.create_task(self._send(socket))
        start_deadline = time.monotonic() + ANSWER_TIMEOUT
        silences = 0
        try:
            while self.exit is None and (silences < 2 or self._is_starting(start_deadline)):
                try:
                    async with asyncio.timeout(self._settings.heartbeat):
                        self._protocol.receive(await socket.recv())
                    silences = 0
                except TimeoutError:
                    silences += 1
                    self._protocol.wants_probe = True
                self._has_changed.set()
                self._is_due.set()
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code in FINAL_CLOSE_CODES:
                raise TidepoolError(f"the server closed the terminal: {closed.rcvd}") from closed
        finally:
            sender.cancel()

    def _is_starting(self, deadline: float) -> bool:
        """Whether the first `start` may yet come. That message may wait for the runner."""
        return self._protocol.resume_url is None and time.monotonic() < deadline

    async def _send(self, socket: ClientConnection) -> None:
        # The receiver notices a closed connection too, after it has read what arrived before.
        with suppress(ConnectionClosed):
            while True:
                self._is_due.clear()
                await self._flush(socket)
                await self._is_due.wait()

    async def _flush(self, socket: ClientConnection) -> None:
        while self.exit is None and (message := self._protocol.next_message()) is not None:
            await socket.send(message)


async def _connect(url: str, settings: Settings) -> ClientConnection:
    tls: dict[str, Any] = {"ssl": settings.ssl} if settings.ssl and url.startswith("wss:") else {}
    return await connect(
        f"{url}&stdinAcks=true&resumes=true",
        subprotocols=[Subprotocol("tidepool.v1")],
        compression=None,
        proxy=None if is_loopback(url) else True,
        open_timeout=CONNECT_TIMEOUT,
        close_timeout=CLOSE_TIMEOUT,
        # The library would answer a missed pong with a close frame.
        ping_interval=None,
        max_size=4 << 20,
        **tls,
    )


@asynccontextmanager
async def open_terminal(url: str, execution_id: str, settings: Settings) -> AsyncIterator[AsyncTerminal]:
    terminal = AsyncTerminal(url, execution_id, settings)
    try:
        while terminal._protocol.resume_url is None and terminal.exit is None:
            await terminal._change()
        yield terminal
    finally:
        await asyncio.shield(terminal._close())
