"""Runs the manual's examples, which clients/test.sh has put into files."""

import os
import queue
import runpy
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tidepool import Client, InvalidWebhook

EXAMPLES = Path(os.environ["TIDEPOOL_TEST_EXAMPLES"])


@pytest.mark.parametrize("name", ["start", "asynchronous"])
def test_an_example_prints_what_the_manual_says(name: str) -> None:
    example = EXAMPLES / f"{name}_example.py"
    assert len([line for line in example.read_text().splitlines() if line.strip()]) <= 10
    ran = subprocess.run([sys.executable, "-W", "error", example], capture_output=True, text=True, check=False)
    assert (ran.stdout, ran.stderr) == ((EXAMPLES / "output.txt").read_text(), "")


def test_the_webhook_example_takes_the_servers_post_and_no_other(
    client: Client, capsys: pytest.CaptureFixture[str]
) -> None:
    posts: queue.Queue[tuple[bytes, dict[str, str]]] = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            posts.put((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.timeout = 120
        url = f"http://127.0.0.1:{receiver.server_port}/"
        client.submit(language="bash", source="echo größer", callbackUrl=url, metadata={"learner": 7})
        receiver.handle_request()
    body, headers = posts.get_nowait()
    on_webhook = runpy.run_path(str(EXAMPLES / "webhook_example.py"))["on_webhook"]
    on_webhook(body, {name.upper(): value for name, value in headers.items()})
    assert capsys.readouterr().out == "{'learner': 7} 1.0\n"

    for forged in [(body.replace(b'"learner":7', b'"learner":8'), headers), (body, {})]:
        with pytest.raises(InvalidWebhook):
            on_webhook(*forged)
