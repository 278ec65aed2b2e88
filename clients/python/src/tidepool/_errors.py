"""The errors that the client raises."""

from .models import Error, Run


class TidepoolError(Exception):
    """The base of all errors of this package."""


class ApiError(TidepoolError):
    """The server refused a request. `body` is its answer."""

    def __init__(self, status: int, body: Error) -> None:
        super().__init__(status, body)
        self.status = status
        self.body = body

    def __str__(self) -> str:
        return f"{self.status}: {self.body['message']}"


class Unreachable(TidepoolError):
    """No answer came, or a terminal's connection was lost for good."""


class NoGrade(TidepoolError):
    """A run failed or was cancelled. That is not the learner's doing, and must not become a mark."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"run {self.run['id']} has no grade: {self.run.get('error') or self.run['status']}"


class InvalidWebhook(TidepoolError):
    """A webhook's signature is missing, wrong or too old."""
