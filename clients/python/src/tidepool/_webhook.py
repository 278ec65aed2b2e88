"""Verifies the webhooks that the server posts."""

from collections.abc import Iterable
from typing import Protocol, cast

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from ._errors import InvalidWebhook
from .models import Run


class Headers(Protocol):
    """A dictionary, or the headers of any web framework."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def verify_webhook(body: bytes, headers: Headers, secret: str) -> Run:
    """Returns the run in a webhook, or raises `InvalidWebhook`. `body` must be the bytes as they arrived."""
    try:
        return cast(Run, Webhook(secret.strip().lstrip("\ufeff")).verify(body, dict(headers.items())))
    except WebhookVerificationError as error:
        raise InvalidWebhook(str(error)) from error
