"""A real server, and a proxy before it that injects faults."""

import os
import random
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

TOKEN = "the-token-of-the-tests"
SECRET = "whsec_dGhlLXNlY3JldC1vZi10aGUtY2xpZW50cy10ZXN0cw=="


def eventually(check: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not check():
        assert time.monotonic() < deadline, "it never came to that"
        time.sleep(0.02)


class Server:
    def __init__(self, directory: Path, certificate: Path | None = None) -> None:
        """With `certificate`, it speaks TLS. That file is written, self-signed, with its key beside it."""
        self.directory = directory
        # On a loopback address of its own, nothing takes its port during a restart.
        self.address = (f"127.{random.randint(1, 254)}.{random.randint(1, 254)}.1", 0)
        self._tls: dict[str, str] = {}
        if certificate:
            key = certificate.with_suffix(".key")
            make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
            names = f"subjectAltName=IP:{self.address[0]}"
            subprocess.run([*make.split(), names, "-out", str(certificate), "-keyout", str(key)], check=True)
            self._tls = {"TIDEPOOL_TLS_CERT_FILE": str(certificate), "TIDEPOOL_TLS_KEY_FILE": str(key)}
        self.start()
        environment = {"image": "host", "prewarmingPoolSize": 2, "languages": ["bash", "python"]}
        self.call("PUT", "/execution-environments/0", environment)

    @property
    def url(self) -> str:
        return "{}://{}:{}".format("https" if self._tls else "http", *self.address)

    def start(self) -> None:
        settings = {
            "TIDEPOOL_DATA_DIR": str(self.directory),
            "TIDEPOOL_LISTEN": "{}:{}".format(*self.address),
            "TIDEPOOL_TOKEN": TOKEN,
            "TIDEPOOL_LOG_LEVEL": "warn",
            "TIDEPOOL_RUNS_WEBHOOK_HOSTS": "127.0.0.1",
            "TIDEPOOL_RUNS_WEBHOOK_SECRETS": SECRET,
            **self._tls,
        }
        kept = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "TIDEPOOL_LOCAL_"))}
        self.process = subprocess.Popen(
            [os.environ["TIDEPOOL_TEST_BINARY"], "serve"], env=kept | settings, cwd=self.directory
        )
        eventually(self._is_ready)

    def _is_ready(self) -> bool:
        assert self.process.poll() is None, "the server has exited"
        with suppress(OSError, ValueError, httpx.HTTPError):
            self.address = (self.address[0], int((self.directory / "url").read_text().rpartition(":")[2]))
            self.call("GET", "/ready")
            return True
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def stop(self) -> None:
        try:
            self.call("DELETE", "/execution-environments/0")
        finally:
            self.kill()

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Calls the API without the client that is under test."""
        with httpx.Client(headers={"Poseidon-Token": TOKEN}, timeout=120, trust_env=False, verify=False) as http:
            response = http.request(method, f"{self.url}/api/v1{path}", json=body).raise_for_status()
        return response.json() if response.content else None

    def is_leased(self, runner: str) -> bool:
        return any(
            each["id"] == runner and each["state"] == "leased" for each in self.call("GET", "/runners")["runners"]
        )

    def runs(self, key: str) -> list[Any]:
        return list(self.call("GET", f"/runs?key={key}")["runs"])


class Proxy:
    """Passes TCP on to the server."""

    def __init__(self, server: Server) -> None:
        self.answers_to_lose = 0
        self.starts_to_lose = 0
        """So many WebSockets are dropped once the server has accepted them, before their first message."""
        self.passes_handshake = False
        """Whether the client gets the handshake's answer before such a drop."""
        self._target = server.address
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: list[socket.socket] = []
        self._silenced: set[socket.socket] = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self) -> None:
        """From now on, the connections that are open swallow all that is sent, and never end."""
        self._silenced.update(self._sockets)

    def cut(self) -> None:
        """Ends the connections that are open."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for each in [self._listener, *self._sockets]:
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                threading.Thread(target=self._copy, args=(near, far, False), daemon=True).start()
                threading.Thread(target=self._copy, args=(far, near, True), daemon=True).start()

    def _copy(self, source: socket.socket, target: socket.socket, is_answer: bool) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if is_answer and self.answers_to_lose:
                    self.answers_to_lose -= 1
                    break
                if self.starts_to_lose and data.startswith(b"HTTP/1.1 101"):
                    self.starts_to_lose -= 1
                    if self.passes_handshake:
                        target.sendall(data[: data.index(b"\r\n\r\n") + 4])
                    break
                if source not in self._silenced:
                    target.sendall(data)
        if source not in self._silenced:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
