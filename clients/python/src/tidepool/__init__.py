"""A client for Tidepool. `Client` blocks, and `AsyncClient` is for asyncio.

Requests and answers are dictionaries with the API's own field names. `tidepool.models` has their types.
"""

from . import models
from ._blocking import Client, Lease, Terminal
from ._client import AsyncClient
from ._errors import ApiError, InvalidWebhook, NoGrade, TidepoolError, Unreachable
from ._lease import AsyncLease
from ._protocol import Output
from ._terminal import AsyncTerminal
from ._webhook import verify_webhook

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncLease",
    "AsyncTerminal",
    "Client",
    "InvalidWebhook",
    "Lease",
    "NoGrade",
    "Output",
    "Terminal",
    "TidepoolError",
    "Unreachable",
    "models",
    "verify_webhook",
]
