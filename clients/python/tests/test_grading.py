import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TOKEN, Proxy, Server, eventually

from tidepool import ApiError, Client, NoGrade, Unreachable


def test_a_submission_whose_answer_is_lost_makes_one_run(server: Server, proxy: Proxy) -> None:
    proxy.answers_to_lose = 2
    with Client(proxy.url, retry_for=120) as client:
        run = client.grade(language="bash", source="echo größer", expectedOutput="größer", key="lost")
    assert (proxy.answers_to_lose, run["verdict"]) == (0, "ok")
    assert [each["id"] for each in server.runs("lost")] == [run["id"]]


def test_a_key_of_the_callers_names_one_run(client: Client) -> None:
    first = client.submit(language="bash", source="true", idempotency_key="attempt-7")
    assert client.grade(language="bash", source="true", idempotency_key="attempt-7")["id"] == first
    with pytest.raises(ApiError) as refusal:
        client.submit(language="bash", source="false", idempotency_key="attempt-7")
    assert refusal.value.status == 409


def test_grading_outlasts_a_crash_of_the_server(server: Server, client: Client) -> None:
    server.call("PUT", "/queue", {"enabled": False})
    with ThreadPoolExecutor() as threads:
        before = threads.submit(lambda: client.grade(language="bash", source="true", key="before"))
        eventually(lambda: server.runs("before"))
        with pytest.raises(TimeoutError):
            client.wait(server.runs("before")[0]["id"], timeout=0.05)
        server.kill()
        during = threads.submit(lambda: client.grade(language="bash", source="false", key="during"))
        server.start()
        server.call("PUT", "/queue", {"enabled": True})
        assert (before.result()["verdict"], during.result()["verdict"]) == ("ok", "runtime_error")
    assert len(server.runs("before") + server.runs("during")) == 2


def test_a_rate_limit_is_waited_out(server: Server) -> None:
    token = server.call("POST", "/tokens", {"name": "slow", "requestsPerSecond": 1})["token"]
    with Client(token=token) as client:
        assert client.grade(language="bash", source="true")["verdict"] == "ok"


def test_a_run_without_a_grade_is_an_error(client: Client) -> None:
    run_id = client.submit(language="bash", source="true", notBefore="2999-01-01T00:00:00Z")
    client.request("DELETE", f"/runs/{run_id}")
    with pytest.raises(NoGrade, match="cancelled") as error:
        client.wait(run_id)
    assert error.value.run["id"] == run_id


def test_errors_name_their_cause(server: Server, client: Client) -> None:
    with pytest.raises(ApiError, match=r"400: .*expectedOuput"):
        client.grade(language="bash", source="true", expectedOuput="")  # type: ignore[call-arg]
    with pytest.raises(ApiError, match="404"):
        client.wait("../tokens")
    with pytest.raises(ApiError, match="401"), Client(token="wrong") as stranger:
        stranger.request("GET", "/whoami")
    with pytest.raises(ValueError, match="one slash"):
        client.request("GET", f"{server.url}/api/v1/whoami")
    with pytest.raises(ValueError, match="http://"):
        Client("localhost:7200")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(Unreachable, match=url), Client(url, retry_for=0.2) as lost:
            lost.grade(language="bash", source="true")


def test_settings_are_read_as_people_write_them(server: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    with Client(f"{server.url}/api/v1/", f"\ufeff{TOKEN}\r\n") as client:
        assert client.request("GET", "/whoami")["name"] == "admin"
    monkeypatch.delenv("TIDEPOOL_URL")
    assert Client()._settings.url == "http://127.0.0.1:7200"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_client_works_after_a_fork_and_leaves_no_thread() -> None:
    client = Client()
    client.request("GET", "/whoami")
    if (child := os.fork()) == 0:
        try:
            os._exit(client.request("GET", "/whoami")["name"] != "admin")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    del client
    eventually(lambda: all(thread.name != "tidepool" for thread in threading.enumerate()))
