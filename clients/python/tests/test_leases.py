import asyncio
import subprocess
import sys

import pytest
from harness import Proxy, Server, eventually

from tidepool import ApiError, AsyncClient, Client, Unreachable


def test_files_keep_their_names_and_bytes(client: Client) -> None:
    name, data = "a b/ü&#?.bin", bytes(range(256))
    with client.lease(executionEnvironmentId=0) as lease:
        lease.upload({name: data, "mine.txt": "größer\r\n"})
        lease.upload({"tests.txt": "fixed"}, owner="root")
        assert (lease.download(name), lease.download("mine.txt")) == (data, "größer\r\n".encode())
        assert f"./{name}" in [entry["name"] for entry in lease.files()]
        assert lease.run(command="test -w mine.txt && ! test -w tests.txt && cat", stdin="in")["stdout"] == "in"
    with pytest.raises(ApiError, match="410"):
        lease.files()


@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_a_lease_is_given_back_after_an_error(server: Server, client: Client, error: type[BaseException]) -> None:
    with pytest.raises(error), client.lease(executionEnvironmentId=0) as lease, lease.terminal(command="sleep 100"):
        assert server.is_leased(lease.id)
        raise error
    assert not server.is_leased(lease.id)


def test_a_lease_is_given_back_by_a_task_that_is_cancelled_again_and_again(server: Server) -> None:
    async def main() -> str:
        leased: asyncio.Future[str] = asyncio.Future()

        async def work() -> None:
            async with client.lease(executionEnvironmentId=0) as lease:
                leased.set_result(lease.id)
                await lease.run(command="sleep 100")

        async with AsyncClient() as client:
            task = asyncio.create_task(work())
            await leased
            while task.cancel():
                await asyncio.sleep(0)
        return leased.result()

    assert not server.is_leased(asyncio.run(main()))


def test_a_lease_is_given_back_although_the_answer_is_lost(server: Server, proxy: Proxy) -> None:
    with Client(proxy.url, retry_for=120) as client, client.lease(executionEnvironmentId=0) as lease:
        proxy.answers_to_lose = 1
    assert (proxy.answers_to_lose, server.is_leased(lease.id)) == (0, False)


def test_a_command_whose_answer_is_lost_is_not_run_again(proxy: Proxy) -> None:
    with Client(proxy.url) as client, client.lease(executionEnvironmentId=0) as lease:
        proxy.answers_to_lose = 1
        with pytest.raises(Unreachable):
            lease.run(command="echo once >>log")
        assert lease.download("log") == b"once\n"


def test_heartbeats_keep_a_lease_until_its_process_is_killed(server: Server) -> None:
    program = """if True:
        import sys, tidepool
        with tidepool.Client(heartbeat=1.25).lease(executionEnvironmentId=0) as lease:
            print(lease.id, flush=True)
            sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        runner = process.stdout.readline().decode().strip()
        claimed_at = server.call("GET", f"/runners/{runner}")["lastActivityAt"]
        eventually(lambda: server.call("GET", f"/runners/{runner}")["lastActivityAt"] != claimed_at)
        process.kill()
    eventually(lambda: not server.is_leased(runner))


def test_a_claim_can_be_taken_up_by_another_client(server: Server, client: Client) -> None:
    with Client() as first:
        runner = first.claim(executionEnvironmentId=0, inactivityTimeout=300).id
    lease = client.runner(runner)
    assert lease.prepare(command="true")["websocketUrl"].startswith("ws://127.")
    lease.release()
    assert not server.is_leased(runner)
