"""The routes that have no call of their own."""

import io
import json
import zipfile

import pytest

from tidepool import ApiError, Client


def test_an_archive_is_put_as_bytes(client: Client) -> None:
    data = bytes(range(256))
    with client.lease(executionEnvironmentId=0) as lease:
        lease.upload({"from/data": data})
        path = f"/runners/{lease.id}/files/archive"
        tar = client.request("GET", path, params={"path": "from"})
        client.request("PUT", path, content=tar)
        assert lease.download("data") == data


def test_a_package_is_put_and_verified(client: Client) -> None:
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as files:
        files.writestr("data/secret/1.in", "21")
        files.writestr("data/secret/1.ans", "42")
        files.writestr("submissions/accepted/double.py", "#!/usr/bin/env python3\nprint(int(input()) * 2)")
    content, headers = package.getvalue(), {"Content-Type": "application/zip"}
    assert client.send("PUT", "/problems/double", content=content, headers=headers).status_code == 201
    lines = client.request("POST", "/verifications", content=content, headers=headers).splitlines()
    assert json.loads(lines[-1]).get("verification"), lines


def test_an_etag_is_read_and_sent_back(client: Client) -> None:
    path, environment = "/execution-environments/0", {"image": "host", "prewarmingPoolSize": 2}
    tag = client.send("GET", path).headers["ETag"]
    client.request("PUT", path, environment, {"dryRun": True}, headers={"If-Match": tag})
    with pytest.raises(ApiError, match="412"):
        client.request("PUT", path, environment, {"dryRun": True}, headers={"If-Match": '"stale"'})


def test_an_endless_answer_and_two_bodies_are_refused(client: Client) -> None:
    with pytest.raises(ValueError, match="not both"):
        client.request("POST", "/runs", {}, content=b"{}")
    with pytest.raises(ValueError, match="never ends"):
        client.request("GET", "/events")
