"""Records what a release stores and offers, as fixtures for the upgrade suite. It needs root.

    unshare --uts python3 tests/upgrade/record.py RELEASED_BINARY RELEASED_CHECKOUT tests/upgrade/NAME

The fixtures of a release are written once, and are never regenerated.
"""

import base64
import hashlib
import http.server
import io
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

binary, checkout, output = (Path(argument).resolve() for argument in sys.argv[1:])
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BusyReceiver(http.server.BaseHTTPRequestHandler):
    """Refuses every webhook, so that it stays pending."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(503)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Server:
    def __init__(self, data):
        self.data = data
        variables = {
            "PATH": os.environ["PATH"],
            "TIDEPOOL_DATA_DIR": data,
            "TIDEPOOL_LISTEN": "127.0.0.1:0",
            "TIDEPOOL_RUNS_AT_ONCE": "2",
            "TIDEPOOL_RUNS_WEBHOOK_HOSTS": "127.0.0.1",
        }
        (data / "url").unlink(missing_ok=True)
        self.process = subprocess.Popen([binary, "serve"], env=variables, cwd=data)
        wait_until(lambda: (data / "url").exists())
        self.url = (data / "url").read_text().strip()
        self.token = (data / "token").read_text().strip()
        wait_until(lambda: self.send("GET", "/ready")[0] == 204)

    def send(self, method, path, body=None, token=None, headers=None):
        headers = {"Poseidon-Token": token or self.token, **(headers or {})}
        content = None if body is None else json.dumps(body).encode()
        try:
            response = opener.open(urllib.request.Request(f"{self.url}/api/v1{path}", content, headers, method=method))
        except urllib.error.HTTPError as error:
            response = error
        return response.status, json.loads(response.read() or "null")

    def call(self, *arguments, **options):
        status, answer = self.send(*arguments, **options)
        assert status < 300, (arguments, status, answer)
        return answer

    def stop(self):
        self.process.terminate()
        self.process.wait()


def tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def store_image(server):
    """Has the server unpack a tiny image. It has no shell, so the environment itself may be refused."""
    layer = tar({"etc/course": b"released"})
    diff_id = "sha256:" + hashlib.sha256(layer).hexdigest()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    process = {"Env": ["COURSE=7"], "WorkingDir": "/course"}
    config = {"os": "linux", "architecture": architecture, "config": process, "rootfs": {"diff_ids": [diff_id]}}
    config = json.dumps(config).encode()
    manifest = json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]).encode()
    archive = server.data / "images/tiny.tar"
    archive.write_bytes(tar({"layer.tar": layer, "config.json": config, "manifest.json": manifest}))
    server.send("PUT", "/execution-environments/9", {"image": "docker-archive:tiny.tar"})
    server.send("DELETE", "/execution-environments/9")
    archive.unlink()
    return {"digest": "sha256:" + hashlib.sha256(config).hexdigest()}


def fill(server, webhook):
    """Stores one of each kind of thing, and returns what the tests need to know of them."""
    caps = {"maxRunners": 5, "maxQueuedRuns": 50, "requestsPerSecond": 1000, "environments": [1, 2]}
    caps |= {"maxPriority": 80, "privilegedExecution": False}
    tokens = {"admin": server.token}
    for token in [{"name": "lms", **caps}, {"name": "ada", "role": "admin"}, {"name": "revoked"}]:
        tokens[token["name"]] = server.call("POST", "/tokens", token)["token"]
    server.call("DELETE", "/tokens/revoked")

    warm_up = [{"from": "2099-01-01T08:00:00Z", "until": "2099-01-01T10:00:00Z", "poolSize": 3}]
    full = {"image": "host", "name": "Prüfung", "prewarmingPoolSize": 1, "cpuLimit": 50, "memoryLimit": 128}
    full |= {"maxPoolSize": 4, "warmUp": warm_up, "maxRunners": 9, "claimTimeout": 100, "pidsLimit": 64, "diskLimit": 32}
    server.call("PUT", "/execution-environments/1", {"image": "host"})
    server.call("PUT", "/execution-environments/2", full | {"maxLeaseTime": 7200})
    image = store_image(server)
    claim = {"executionEnvironmentId": 1, "inactivityTimeout": 3600}
    lease = server.call("POST", "/runners", claim, tokens["lms"])["runnerId"]

    files = [
        {"path": "sum.sh", "text": "read a b; echo $((a + b)); printf 'ü\\377' >&2; echo $COURSE >out.txt"},
        {"path": "data/blob", "content": base64.b64encode(b"\0\xff").decode(), "mode": "0755"},
    ]
    cases = [
        {"name": "small", "stdin": "1 2\n", "expectedOutput": "3\n"},
        {"stdin": "2 2\n", "expectedOutput": "5\n"},
        {"name": "crash", "command": "kill -SEGV $$", "timeLimit": 60},
    ]
    graded = {"files": files, "compile": "test -x data/blob", "command": "bash sum.sh", "cases": cases}
    graded |= {"environment": {"COURSE": "7"}, "compare": "tokens", "tolerance": 0.001, "collect": ["*.txt"]}
    graded |= {"priority": 70, "key": "learner-1", "metadata": {"learner": "Zoë"}, "timeLimit": 60, "cpuTimeLimit": 30}

    def submit(body, query="", headers=None):
        return server.call("POST", f"/runs{query}", {"executionEnvironmentId": 1, **body}, tokens["lms"], headers)["id"]

    runs = {
        "graded": submit(graded, "?wait=true", {"Idempotency-Key": "first"}),
        "compileError": submit({"compile": "echo no >&2; false", "command": "true"}, "?wait=true"),
        "webhook": submit({"command": "echo posted", "callbackUrl": webhook}, "?wait=true"),
    }
    wait_until(lambda: server.call("GET", f"/runs/{runs['webhook']}")["callback"]["attempts"] > 0)
    server.call("PUT", "/queue", {"enabled": False})
    runs["queued"] = submit(graded)
    runs["delayed"] = submit({"command": "true", "notBefore": "2099-01-01T00:00:00Z"})
    runs["cancelled"] = submit({"command": "true"})
    server.call("DELETE", f"/runs/{runs['cancelled']}")
    runs["retry"] = server.call("POST", f"/runs/{runs['compileError']}/retry")["id"]

    paths = ["/tokens", "/execution-environments", "/queue"]
    paths += [f"/runs/{run}{part}" for run in runs.values() for part in ["", "/request"]]
    answers = {path: server.call("GET", path) for path in paths}
    return {"tokens": tokens, "image": image, "lease": lease, "runs": runs, "answers": answers}


def flags(command=()):
    """The flags in the help of `command`, and of each command below it."""
    text = subprocess.run([binary, *command, "--help"], check=True, capture_output=True, text=True).stdout
    lines = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", text, re.MULTILINE)
    found = {" ".join(command): [flag for line in lines for flag in line if flag]}
    listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        if name != "help":
            found |= flags((*command, name))
    return found


def settings():
    """The rows of the manual's generated tables."""
    page = (checkout / "docs/settings.md").read_text()
    rows = re.findall(r"^\| `(\w+)`<br>`([\w.]+)` \| `?(.*?)`? \|.*?(?: Also `(\w+)`\.)? \|$", page, re.MULTILINE)
    return [{"variable": row[0], "key": row[1], "default": row[2], "alias": row[3] or None} for row in rows]


def write(name, value):
    (output / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def main():
    assert os.readlink("/proc/self/ns/uts") != os.readlink(f"/proc/{os.getppid()}/ns/uts"), "run it with unshare --uts"
    socket.sethostname("released")
    receiver = http.server.HTTPServer(("127.0.0.1", 0), BusyReceiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory)
        server = Server(data)
        try:
            facts = fill(server, f"http://127.0.0.1:{receiver.server_port}/graded")
            server.stop()
            transient = shutil.ignore_patterns("*.sock", "lock", "url", "runs.reserve")
            shutil.copytree(data, output / "data", ignore=transient)
        finally:
            # Deleting the environments ends the lease's sandbox.
            server.stop()
            server = Server(data)
            for environment in [1, 2]:
                server.send("DELETE", f"/execution-environments/{environment}")
            server.stop()
    # Closing the last connection moves the write-ahead log into the file.
    database = sqlite3.connect(output / "data/runs.db")
    database.execute("PRAGMA wal_checkpoint")
    database.close()
    write("facts.json", facts)
    write("flags.json", flags())
    write("settings.json", settings())
    shutil.copy(checkout / "api/openapi.yaml", output)


main()
