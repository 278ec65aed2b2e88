"""Sends requests, and repeats them where that is safe."""

import asyncio
import ipaddress
import os
import random
import time
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any, TypedDict
from urllib.parse import quote, urlsplit

import httpx

from ._errors import ApiError, Unreachable

DEFAULT_URL = "http://127.0.0.1:7200"
CONNECT_TIMEOUT = 10.0
ANSWER_TIMEOUT = 60.0
# The server has done nothing with a request that gets one of these.
REFUSED_FOR_NOW = {408, 429, 503}
# A proxy gives these when it has lost the answer.
ANSWER_LOST = {502, 504}


class Options(TypedDict, total=False):
    retry_for: float
    """Seconds after its first failure for which a request is tried again. By default 30."""
    heartbeat: float
    """Seconds between the signs of life of a lease in a `with` block, and on a silent terminal. By default 30."""
    ssl: SSLContext
    """For a private certificate authority."""


@dataclass(frozen=True)
class Settings:
    url: str
    token: str | None
    retry_for: float = 30.0
    heartbeat: float = 30.0
    ssl: SSLContext | None = None

    def __repr__(self) -> str:
        return f"Settings(url={self.url!r})"

    @classmethod
    def resolve(cls, url: str | None, token: str | None, options: Options) -> "Settings":
        """Takes what is not given from the environment."""
        url = (url or os.environ.get("TIDEPOOL_URL", "")).strip() or DEFAULT_URL
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"the server's URL must start with http:// or https:// and name a host: {url!r}")
        token = (token or os.environ.get("TIDEPOOL_TOKEN", "")).strip().lstrip("\ufeff")
        # The HTTP library's own complaint would quote the token.
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be one line of ASCII")
        return cls(url.rstrip("/").removesuffix("/api/v1"), token or None, **options)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def segment(text: str) -> str:
    """Quotes an id, so that it stays one segment of a path."""
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} is no id")
    return quote(text, safe="")


def backoff(failures: int) -> float:
    """The seconds to wait after so many failures in a row, with jitter."""
    return min(0.05 * 2.0 ** min(failures, 6), 2.0) * random.uniform(0.5, 1.0)


def api_error(response: httpx.Response) -> ApiError:
    try:
        body = response.json()
    except ValueError:
        body = None
    if isinstance(body, dict) and isinstance(body.get("message"), str):
        return ApiError(response.status_code, response.json())
    return ApiError(response.status_code, {"message": response.reason_phrase or "the answer is not Tidepool's"})


class Transport:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._http = httpx.AsyncClient(
            base_url=f"{settings.url}/api/v1",
            headers={"Authorization": f"Bearer {settings.token}"} if settings.token else {},
            # Without a bound, since runs that are waited for each hold a connection, and a release must not queue.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # Loading the certificates is slow, and plain HTTP needs none.
            verify=settings.ssl or settings.url.lower().startswith("https"),
            trust_env=not is_loopback(settings.url),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def send(
        self,
        method: str,
        path: str,
        *,
        repeatable: bool,
        retry: bool = True,
        timeout: float | None = ANSWER_TIMEOUT,
        **request: Any,
    ) -> httpx.Response:
        """Sends a request until it succeeds, is refused for good, or has failed for `retry_for` seconds.

        One that is not `repeatable` is sent again only if the server cannot have acted on it.
        """
        timeouts = httpx.Timeout(timeout, connect=CONNECT_TIMEOUT)
        failures, deadline = 0, None
        while True:
            failures += 1
            delay = backoff(failures)
            error: ApiError | Unreachable
            try:
                response = await self._http.request(method, path, timeout=timeouts, **request)
            except httpx.TransportError as cause:
                error = Unreachable(f"no answer from {self.settings.url}: {str(cause) or type(cause).__name__}")
                error.__cause__ = cause
                is_safe = repeatable or isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                if response.is_success:
                    return response
                error = api_error(response)
                is_safe = error.status in REFUSED_FOR_NOW or (repeatable and error.status in ANSWER_LOST)
                asked = response.headers.get("Retry-After", "")
                delay += int(asked) if asked.isdecimal() else 0
            deadline = deadline or time.monotonic() + self.settings.retry_for
            if not (retry and is_safe) or time.monotonic() + delay > deadline:
                raise error
            await asyncio.sleep(delay)
