"""Drives a server with Judge0's official SDK. Usage: judge0_sdk.py URL TOKEN"""

import base64
import json
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import judge0
from judge0 import File, Filesystem, Status, Submission

url, token = sys.argv[1:]
assert url.startswith("http://127.0.0.1:"), url
# Every call names this client. Without one, the SDK would turn to the hosted service.
client = judge0.Client(endpoint=url, headers={"X-Auth-Token": token})
callbacks: queue.Queue[dict] = queue.Queue()


def run(source: str, language: int, **fields: object) -> Submission:
    return judge0.run(client=client, source_code=source, language=language, wall_time_limit=20, **fields)


class Receiver(BaseHTTPRequestHandler):
    def do_PUT(self) -> None:
        callbacks.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


assert client.version == "1.13.1"
assert len(client.get_statuses()) == 14
assert client.get_language(71).source_file == "script.py"

done = run("print('héllo ' * 30, input())", judge0.PYTHON, stdin="you")
assert (done.status, done.stdout) == (Status.ACCEPTED, "héllo " * 30 + " you\n"), done
assert done.time >= 0 and done.memory > 0 and done.finished_at >= done.created_at, done

for language, source in [
    (judge0.C, '#include <stdio.h>\nint main() { puts("hi"); }'),
    (judge0.CPP, '#include <cstdio>\nint main() { std::puts("hi"); }'),
    (judge0.JAVA, 'public class Main { public static void main(String[] a) { System.out.println("hi"); } }'),
    (judge0.JAVASCRIPT, "console.log('hi')"),
]:
    done = run(source, language, expected_output="hi")
    assert done.status == Status.ACCEPTED, done

done = run("int main( {", judge0.C)
assert done.status == Status.COMPILATION_ERROR and "main.c" in done.compile_output, done

# More than one batch holds.
cases = [(str(number), str(number * 2 if number else 1)) for number in range(22)]
graded = run("read -r n; echo $((n * 2))", judge0.BASH, test_cases=cases)
assert [case.status for case in graded] == [Status.WRONG_ANSWER] + [Status.ACCEPTED] * 21, graded

files = Filesystem(content=[File(name="data/words.txt", content="from a file")])
done = run("print(open('data/words.txt').read())", judge0.PYTHON, additional_files=files)
assert done.stdout == "from a file\n", done

receiver = HTTPServer(("127.0.0.1", 0), Receiver)
threading.Thread(target=receiver.serve_forever, daemon=True).start()
done = run("echo called", judge0.BASH, callback_url=f"http://127.0.0.1:{receiver.server_port}/done")
put = callbacks.get(timeout=100)
assert sorted(put) == ["compile_output", "memory", "message", "status", "stderr", "stdout", "time", "token"], put
assert (put["token"], put["status"]["id"], base64.b64decode(put["stdout"])) == (str(done.token), 3, b"called\n"), put
print("passed")
