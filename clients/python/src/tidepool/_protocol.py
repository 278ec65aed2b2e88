"""The client's side of `tidepool.v1`, without I/O: what has arrived, and what is due to be sent."""

import codecs
import json
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal, cast

from .models import ExecutionEnd

STDIN = b"\x00"
STDERR = 2
# Input that may be on its way unconfirmed. It is far below the server's 4 MiB, so that a signal is always heard.
INPUT_WINDOW = 512 << 10
INPUT_MESSAGE = 32 << 10
ACK_EVERY = 64 << 10

Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Output:
    """A piece of a program's output."""

    stream: Stream
    data: bytes
    text: str
    """`data` as UTF-8. A character that is split between two pieces is whole in the second."""


class Protocol:
    """One execution, over any number of connections."""

    def __init__(self) -> None:
        self.resume_url: str | None = None
        self.resume_time = 30.0
        self.exit: ExecutionEnd | None = None
        self.received = 0
        """The offset of the next byte of output."""
        self.skipped = 0
        self.wants_probe = False
        self.is_live = False
        """Whether the present connection has had its `start`."""
        self._unread: deque[tuple[Output, int]] = deque()
        self._read = 0
        self._acknowledged = 0
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        # The input from the offset `_confirmed` on. Its first `_sent` bytes have left on this connection.
        self._input = bytearray()
        self._confirmed = 0
        self._sent = 0
        self._input_has_ended = False
        self._is_end_due = False
        self._size: dict[str, Any] | None = None
        self._is_size_due = False
        self._signals: deque[str] = deque()

    @property
    def is_input_backed_up(self) -> bool:
        return len(self._input) > INPUT_WINDOW

    def write(self, data: bytes) -> None:
        if self._input_has_ended:
            raise ValueError("the input has been ended")
        if self.exit is None:
            self._input += data

    def end_input(self) -> None:
        self._input_has_ended = self._is_end_due = True

    def resize(self, cols: int, rows: int) -> None:
        # The server would kill the program for a message that is out of range.
        if not all(isinstance(size, int) and 1 <= size <= 65535 for size in (cols, rows)):
            raise ValueError("cols and rows must be whole numbers from 1 to 65535")
        self._size, self._is_size_due = {"type": "resize", "cols": cols, "rows": rows}, True

    def signal(self, name: str) -> None:
        if name not in self._signals:
            self._signals.append(name)

    def read(self) -> Output | None:
        """Takes the next piece of output. Only what is taken is acknowledged, so a slow reader slows the program."""
        if not self._unread:
            return None
        output, self._read = self._unread.popleft()
        return output

    def disconnected(self) -> None:
        self.is_live = False

    def receive(self, message: str | bytes) -> None:
        if isinstance(message, bytes):
            stream: Stream = "stderr" if message[0] == STDERR else "stdout"
            data = message[1:]
            self.received += len(data)
            self._unread.append((Output(stream, data, self._decoders[stream].decode(data)), self.received))
            return
        fields = json.loads(message)
        match fields.pop("type"):
            case "start":
                self._start(fields)
            case "ack":
                self._confirm(fields["stdinOffset"])
            case "skip":
                self._skip_to(fields["offset"])
            case "exit":
                self.exit = cast(ExecutionEnd, fields)

    def next_message(self) -> str | bytes | None:
        """Takes the next message that is due."""
        if not self.is_live:
            return None
        if self._signals:
            return json.dumps({"type": "signal", "signal": self._signals.popleft()})
        if self._is_size_due:
            self._is_size_due = False
            return json.dumps(self._size)
        if self._read - self._acknowledged >= ACK_EVERY:
            self._acknowledged = self._read
            return json.dumps({"type": "ack", "offset": self._read})
        if self._sent < min(len(self._input), INPUT_WINDOW):
            data = self._input[self._sent : self._sent + INPUT_MESSAGE]
            self._sent += len(data)
            return STDIN + data
        if self._is_end_due and self._sent == len(self._input):
            self._is_end_due = False
            return json.dumps({"type": "eof"})
        if self.wants_probe:
            self.wants_probe = False
            # The server answers empty input with an `ack`.
            return STDIN
        return None

    def _start(self, fields: dict[str, Any]) -> None:
        offset = fields.get("offset", self.received)
        if self.resume_url is None:
            self.received = offset
        self._skip_to(offset)
        self.resume_url = fields["resumeUrl"]
        self.resume_time = fields.get("resumeTime", self.resume_time)
        self._acknowledged = self.received
        # What the last connection carried may be lost, so all that the server does not confirm is sent again.
        self._confirm(fields["stdinOffset"])
        self._sent = 0
        self._is_end_due = self._input_has_ended
        self._is_size_due = self._size is not None
        self.is_live = True

    def _confirm(self, offset: int) -> None:
        count = max(offset - self._confirmed, 0)
        del self._input[:count]
        self._confirmed += count
        self._sent = max(self._sent - count, 0)

    def _skip_to(self, offset: int) -> None:
        self.skipped += max(offset - self.received, 0)
        self.received = max(self.received, offset)
