"""The client for asyncio. The blocking one is a wrapper around it."""

import asyncio
import math
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, Unpack, cast

import httpx

from ._errors import ApiError, NoGrade, TidepoolError, Unreachable
from ._lease import AsyncLease
from ._transport import ANSWER_LOST, REFUSED_FOR_NOW, Options, Settings, Transport, segment
from .models import ClaimRequest, Run, RunRequest

# A lease in a `with` block ends by itself after this many missed heartbeats.
MISSED_HEARTBEATS = 4
# The pause before a run is asked for again, after the wait for it was cut.
POLL_PAUSE = 0.25


class AsyncClient:
    """A client of one server. `url` and `token` default to TIDEPOOL_URL and TIDEPOOL_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None, **options: Unpack[Options]) -> None:
        self._transport = Transport(Settings.resolve(url, token, options))
        self._releases: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Waits for leases that are being given back, and closes the connections."""
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        await asyncio.gather(*self._releases, return_exceptions=True)
        await self._transport.close()

    async def request(
        self,
        method: str,
        path: str,
        json: Any = None,
        params: dict[str, Any] | None = None,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Calls a route below `/api/v1`. Returns the answer's JSON, its bytes if it is no JSON, or None."""
        response = await self.send(method, path, json, params, content=content, headers=headers)
        is_json = response.headers.get("Content-Type", "").startswith("application/json")
        return response.json() if is_json else response.content or None

    async def send(
        self,
        method: str,
        path: str,
        json: Any = None,
        params: dict[str, Any] | None = None,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """The same as `request`, but returns the whole answer, with its status and headers."""
        if not path.startswith("/") or path.startswith("//"):
            raise ValueError(f"the path must start with one slash: {path!r}")
        if path.partition("?")[0] == "/events":
            raise ValueError("the answer of /events never ends: read it with a client for server-sent events")
        if json is not None and content is not None:
            raise ValueError("give json or content, not both")
        reads = method.upper() == "GET"
        timeout: dict[str, Any] = {} if reads else {"timeout": None}
        return await self._transport.send(
            method, path, repeatable=reads, json=json, params=params, content=content, headers=headers, **timeout
        )

    async def grade(
        self, *, idempotency_key: str | None = None, timeout: float | None = None, **request: Unpack[RunRequest]
    ) -> Run:
        """Submits a run and waits for its grade."""
        async with asyncio.timeout(timeout):
            return await self.wait(await self.submit(idempotency_key=idempotency_key, **request))

    async def submit(self, *, idempotency_key: str | None = None, **request: Unpack[RunRequest]) -> str:
        """Queues a run and returns its id. However often the request must be sent, it makes one run."""
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        response = await self._transport.send("POST", "/runs", repeatable=True, json=request, headers=headers)
        return cast(str, response.json()["id"])

    async def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Returns the run once it is graded. Raises `NoGrade` if it failed or was cancelled."""
        path = f"/runs/{segment(run_id)}"
        async with asyncio.timeout(timeout):
            while (run := await self._poll(path))["status"] in ("queued", "running"):
                await asyncio.sleep(POLL_PAUSE)
        if run["status"] != "done":
            raise NoGrade(run)
        return run

    async def _poll(self, path: str) -> Run:
        try:
            response = await self._transport.send("GET", path, repeatable=True, retry=False, params={"wait": True})
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.status not in REFUSED_FOR_NOW | ANSWER_LOST:
                raise
            # A long wait may be cut any number of times. Only a server that gives no quick answer either is gone.
            response = await self._transport.send("GET", path, repeatable=True)
        return cast(Run, response.json())

    async def claim(self, **request: Unpack[ClaimRequest]) -> AsyncLease:
        """Leases a runner that stays until `release` or its `inactivityTimeout`."""
        response = await self._transport.send("POST", "/runners", repeatable=False, timeout=None, json=request)
        claimed = response.json()
        return AsyncLease(self._transport, claimed["runnerId"], claimed)

    def runner(self, runner_id: str) -> AsyncLease:
        """Returns a lease that was claimed earlier, perhaps by another process. It asks the server nothing."""
        return AsyncLease(self._transport, runner_id, None)

    @asynccontextmanager
    async def lease(self, **request: Unpack[ClaimRequest]) -> AsyncIterator[AsyncLease]:
        """Leases a runner for a `with` block, and gives it back however the block ends.

        Without an `inactivityTimeout`, heartbeats keep the lease, so that it also ends if this process is killed.
        """
        interval = self._transport.settings.heartbeat
        has_heartbeat = request.get("inactivityTimeout") is None
        if has_heartbeat:
            request["inactivityTimeout"] = math.ceil(interval * MISSED_HEARTBEATS)
        lease = await self.claim(**request)
        heartbeat = asyncio.create_task(self._keep_alive(lease, interval)) if has_heartbeat else None
        try:
            yield lease
        except BaseException as error:
            try:
                await self._release(lease, heartbeat)
            except TidepoolError as failure:
                error.add_note(f"The lease {lease.id} could not be given back either: {failure}")
            raise
        await self._release(lease, heartbeat)

    async def _release(self, lease: AsyncLease, heartbeat: asyncio.Task[None] | None) -> None:
        """Gives a lease back, also if the caller is cancelled meanwhile."""
        if heartbeat:
            heartbeat.cancel()
        release = asyncio.create_task(lease.release())
        self._releases.add(release)
        release.add_done_callback(self._releases.discard)
        await asyncio.shield(release)

    @staticmethod
    async def _keep_alive(lease: AsyncLease, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            # Any file operation resets the lease's timer. The block's next call learns if the lease is gone.
            with suppress(TidepoolError):
                await lease.upload({})
