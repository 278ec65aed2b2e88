"""A leased runner: its files and its commands."""

import base64
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Unpack, cast

from ._errors import ApiError
from ._terminal import AsyncTerminal, open_terminal
from ._transport import Transport, segment
from .models import (
    AttachMode,
    ClaimedRunner,
    Execution,
    ExecutionRequest,
    FileHeader,
    FileOwner,
    FinishedExecution,
    PreparedExecution,
)

GONE = 410


class AsyncLease:
    """A leased runner. Every call raises an `ApiError` with the status 410 once the lease has ended."""

    def __init__(self, transport: Transport, runner_id: str, claimed: ClaimedRunner | None) -> None:
        self.id = runner_id
        self.claimed = claimed
        """The answer to the claim, with the mapped ports and the workspace."""
        self._transport = transport
        self._path = f"/runners/{segment(runner_id)}"

    async def _call(self, method: str, route: str, *, repeatable: bool = True, **request: Any) -> Any:
        return (await self._transport.send(method, self._path + route, repeatable=repeatable, **request)).json()

    async def upload(self, files: Mapping[str, str | bytes], *, owner: FileOwner = "user") -> None:
        """Writes files, by their paths. The learner can change them, unless `owner` is `root`."""
        copy = [
            {"path": path, "content": base64.b64encode(data.encode() if isinstance(data, str) else data).decode()}
            for path, data in files.items()
        ]
        await self._transport.send("PATCH", f"{self._path}/files", repeatable=True, json={"copy": copy, "owner": owner})

    async def download(self, path: str) -> bytes:
        """Returns a file's content."""
        response = await self._transport.send("GET", f"{self._path}/files/raw", repeatable=True, params={"path": path})
        return response.content

    async def files(self, path: str = "./") -> list[FileHeader]:
        """Lists a directory and all below it."""
        return cast(list[FileHeader], (await self._call("GET", "/files", params={"path": path}))["files"])

    async def run(self, **request: Unpack[ExecutionRequest]) -> FinishedExecution:
        """Runs a command to its end. It is never run twice, so a lost connection raises `Unreachable`."""
        answer = self._call("POST", "/execute", repeatable=False, timeout=None, json=request, params={"wait": True})
        return cast(FinishedExecution, await answer)

    async def prepare(self, **request: Unpack[ExecutionRequest]) -> PreparedExecution:
        """Returns the `websocketUrl` at which a learner's browser starts the command."""
        # A repeat makes only one more ticket, which expires.
        return cast(PreparedExecution, await self._call("POST", "/execute", json=request))

    @asynccontextmanager
    async def terminal(self, **request: Unpack[ExecutionRequest]) -> AsyncIterator[AsyncTerminal]:
        """Starts a command for a `with` block. The block's end kills it, unless it has `detach`."""
        prepared = await self.prepare(**request)
        async with open_terminal(prepared["websocketUrl"], prepared["executionId"], self._transport.settings) as opened:
            yield opened

    async def executions(self) -> list[Execution]:
        """Lists what is running, the oldest first."""
        return cast(list[Execution], (await self._call("GET", "/executions"))["executions"])

    @asynccontextmanager
    async def attach(self, execution_id: str, mode: AttachMode = "write") -> AsyncIterator[AsyncTerminal]:
        """Joins a running command for a `with` block, from its latest output on. The block's end kills nothing."""
        attachment = await self._call("POST", f"/executions/{segment(execution_id)}/attach", json={"mode": mode})
        async with open_terminal(attachment["websocketUrl"], execution_id, self._transport.settings) as opened:
            yield opened

    async def release(self) -> None:
        """Ends the lease, after its workspace is saved. A lease that has ended already is no error."""
        try:
            await self._transport.send("DELETE", self._path, repeatable=True)
        except ApiError as error:
            if error.status != GONE:
                raise
