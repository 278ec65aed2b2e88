"""The blocking client. It runs the asynchronous one on a thread, so heartbeats and resuming go on between calls."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, Self, TypeVar, Unpack

import httpx

from ._client import AsyncClient
from ._lease import AsyncLease
from ._protocol import Output
from ._terminal import AsyncTerminal, Signal
from ._transport import Options, Settings
from .models import (
    AttachMode,
    ClaimRequest,
    Execution,
    ExecutionEnd,
    ExecutionRequest,
    FileHeader,
    FileOwner,
    FinishedExecution,
    PreparedExecution,
    Run,
    RunRequest,
)

T = TypeVar("T")


class Background:
    """An event loop on a thread of its own, with a client. Both end with `close`, or once nothing refers to this."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, args=(self._loop, client), name="tidepool", daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(self, self._request_stop, self._loop, self.pid)

    @staticmethod
    def _serve(loop: asyncio.AbstractEventLoop, client: AsyncClient) -> None:
        # The runner cancels the calls that are left, so that no thread waits for ever.
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()
            runner.run(client.close())

    @staticmethod
    def _request_stop(loop: asyncio.AbstractEventLoop, pid: int) -> None:
        if os.getpid() == pid:
            loop.call_soon_threadsafe(loop.stop)

    def close(self) -> None:
        self._stop()
        self._thread.join()

    def wait(self, work: Awaitable[T]) -> T:
        """Waits for `work`, and cancels it if the wait is interrupted."""

        async def call() -> T:
            return await work

        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def call(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        return self.wait(call())

    @contextmanager
    def enter(self, context: AbstractAsyncContextManager[T]) -> Iterator[T]:
        value = self.wait(context.__aenter__())
        try:
            yield value
        except BaseException as error:
            # The context gets a stand-in, since a KeyboardInterrupt that is raised in the loop would stop it.
            stand_in = Exception()
            self.wait(context.__aexit__(Exception, stand_in, None))
            for note in getattr(stand_in, "__notes__", []):
                error.add_note(note)
            raise
        self.wait(context.__aexit__(None, None, None))


class Terminal:
    """The blocking form of `AsyncTerminal`. One thread may read while another writes."""

    def __init__(self, background: Background, terminal: AsyncTerminal) -> None:
        self.execution_id = terminal.execution_id
        self._background = background
        self._terminal = terminal

    @property
    def exit(self) -> ExecutionEnd | None:
        return self._terminal.exit

    @property
    def skipped(self) -> int:
        return self._terminal.skipped

    def write(self, data: str | bytes) -> None:
        self._background.call(lambda: self._terminal.write(data))

    def drain(self) -> None:
        self._background.wait(self._terminal.drain())

    def end_input(self) -> None:
        self._background.call(self._terminal.end_input)

    def resize(self, cols: int, rows: int) -> None:
        self._background.call(lambda: self._terminal.resize(cols, rows))

    def signal(self, name: Signal) -> None:
        self._background.call(lambda: self._terminal.signal(name))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output:
        output = self._background.wait(anext(self._terminal, None))
        if output is None:
            raise StopIteration
        return output

    def wait(self) -> ExecutionEnd:
        return self._background.wait(self._terminal.wait())


class Lease:
    """The blocking form of `AsyncLease`."""

    def __init__(self, background: Background, lease: AsyncLease) -> None:
        self.id = lease.id
        self.claimed = lease.claimed
        self._background = background
        self._lease = lease

    def upload(self, files: Mapping[str, str | bytes], *, owner: FileOwner = "user") -> None:
        self._background.wait(self._lease.upload(files, owner=owner))

    def download(self, path: str) -> bytes:
        return self._background.wait(self._lease.download(path))

    def files(self, path: str = "./") -> list[FileHeader]:
        return self._background.wait(self._lease.files(path))

    def run(self, **request: Unpack[ExecutionRequest]) -> FinishedExecution:
        return self._background.wait(self._lease.run(**request))

    def prepare(self, **request: Unpack[ExecutionRequest]) -> PreparedExecution:
        return self._background.wait(self._lease.prepare(**request))

    @contextmanager
    def terminal(self, **request: Unpack[ExecutionRequest]) -> Iterator[Terminal]:
        with self._background.enter(self._lease.terminal(**request)) as terminal:
            yield Terminal(self._background, terminal)

    def executions(self) -> list[Execution]:
        return self._background.wait(self._lease.executions())

    @contextmanager
    def attach(self, execution_id: str, mode: AttachMode = "write") -> Iterator[Terminal]:
        with self._background.enter(self._lease.attach(execution_id, mode)) as terminal:
            yield Terminal(self._background, terminal)

    def release(self) -> None:
        self._background.wait(self._lease.release())


class Client:
    """The blocking form of `AsyncClient`. Threads may share it, and a forked process gets its own connections."""

    def __init__(self, url: str | None = None, token: str | None = None, **options: Unpack[Options]) -> None:
        self._settings = Settings.resolve(url, token, options)
        self._options = options
        self._lock = threading.Lock()
        self._started: Background | None = None

    @property
    def _background(self) -> Background:
        with self._lock:
            # A thread does not survive a fork.
            if self._started is None or self._started.pid != os.getpid():
                self._started = Background(AsyncClient(self._settings.url, self._settings.token, **self._options))
            return self._started

    def _wait(self, call: Callable[[AsyncClient], Awaitable[T]]) -> T:
        background = self._background
        return background.wait(call(background.client))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            started, self._started = self._started, None
        if started and started.pid == os.getpid():
            started.close()

    def request(
        self,
        method: str,
        path: str,
        json: Any = None,
        params: dict[str, Any] | None = None,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        return self._wait(lambda client: client.request(method, path, json, params, content=content, headers=headers))

    def send(
        self,
        method: str,
        path: str,
        json: Any = None,
        params: dict[str, Any] | None = None,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        return self._wait(lambda client: client.send(method, path, json, params, content=content, headers=headers))

    def grade(
        self, *, idempotency_key: str | None = None, timeout: float | None = None, **request: Unpack[RunRequest]
    ) -> Run:
        return self._wait(lambda client: client.grade(idempotency_key=idempotency_key, timeout=timeout, **request))

    def submit(self, *, idempotency_key: str | None = None, **request: Unpack[RunRequest]) -> str:
        return self._wait(lambda client: client.submit(idempotency_key=idempotency_key, **request))

    def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        return self._wait(lambda client: client.wait(run_id, timeout=timeout))

    def claim(self, **request: Unpack[ClaimRequest]) -> Lease:
        return Lease(self._background, self._wait(lambda client: client.claim(**request)))

    def runner(self, runner_id: str) -> Lease:
        return Lease(self._background, self._background.client.runner(runner_id))

    @contextmanager
    def lease(self, **request: Unpack[ClaimRequest]) -> Iterator[Lease]:
        background = self._background
        with background.enter(background.client.lease(**request)) as lease:
            yield Lease(background, lease)
