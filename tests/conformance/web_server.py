"""A learner's web server, for the tests of previews. Usage: web_server.py ADDRESS PORT"""

import base64
import hashlib
import json
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_: object) -> None:
        pass

    def answer(self, status: int, body: bytes, *headers: tuple[str, str]) -> None:
        self.send_response(status)
        for header in (*headers, ("Content-Length", str(len(body)))):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def echo_frames(self) -> None:
        key = hashlib.sha1(
            (self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()
        ).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(key).decode())
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(2):
            short = head[1] & 127
            long = self.rfile.read({126: 2, 127: 8}.get(short, 0))
            mask = self.rfile.read(4)
            masked = self.rfile.read(int.from_bytes(long, "big") if long else short)
            payload = bytes(byte ^ mask[at % 4] for at, byte in enumerate(masked))
            self.wfile.write(bytes([head[0], short]) + long + payload)

    def serve(self) -> None:
        if self.path == "/socket":
            self.echo_frames()
        elif self.path == "/mirror":
            self.answer(200, self.read_body())
        elif self.path == "/cookies":
            cookies = [
                ("Set-Cookie", "a=1; Domain=localhost; Path=/"),
                ("Set-Cookie", "b=2"),
            ]
            self.answer(
                302,
                b"",
                ("Location", "/next"),
                ("Clear-Site-Data", '"cookies"'),
                *cookies,
            )
        elif self.path == "/unchanged":
            self.answer(304, b"")
        elif self.path == "/stream":
            # It has no length, and ends only when its reader leaves.
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nfirst")
            self.rfile.read()
            self.close_connection = True
        elif self.path == "/nonsense":
            self.wfile.write(b"SSH-2.0\r\n")
            self.close_connection = True
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            seen = {
                "method": self.command,
                "path": self.path,
                "headers": headers,
                "peer": self.client_address[1],
            }
            self.answer(200, json.dumps(seen).encode())

    do_GET = do_HEAD = do_POST = do_DELETE = serve


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 128

    def server_bind(self) -> None:
        # The base class would ask a name server for its own name.
        self.socket.bind(self.server_address)


with Server((sys.argv[1], int(sys.argv[2])), Handler) as server:
    print("up", flush=True)
    server.serve_forever()
