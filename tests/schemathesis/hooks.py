"""Leads generated requests to things that exist, and judges the server's errors."""

import os
import random

import requests
import schemathesis
from schemathesis.core.failures import Failure

API = os.environ["TIDEPOOL_URL"] + "/api/v1"
# Generated requests may read this environment, claim from it and run in it, but not change it.
STANDING = 4242
KEPT = 4

schemathesis.serializer.alias(["application/x-tar", "application/zip"], "application/octet-stream")

admin = requests.Session()
admin.headers["Authorization"] = "Bearer " + os.environ["TIDEPOOL_TOKEN"]
chance = random.Random(1)
made = {"runners": [], "execution-environments": []}


def call(method, path, body=None):
    return admin.request(method, f"{API}/{path}", json=body, timeout=30)


def remember(kind, name):
    """Removes the oldest, so that there is always room for another runner."""
    made[kind].append(name)
    if len(made[kind]) > KEPT:
        call("DELETE", f"{kind}/{made[kind].pop(0)}?inspect=true")


def leased_runner():
    for runner in made["runners"][-1:]:
        if call("GET", f"runners/{runner}").json().get("state") == "leased":
            return runner
    runner = call("POST", "runners", {"executionEnvironmentId": STANDING}).json()["runnerId"]
    remember("runners", runner)
    return runner


def lower(fields, name, most, highest_valid):
    if isinstance(fields, dict) and type(fields.get(name)) is int and most < fields[name] <= highest_valid:
        fields[name] = most


def tame_environment(body):
    """Valid values that would fill the server, or make a claim wait for hours, become small."""
    lower(body, "claimTimeout", 1, 86_400)
    for name in ["prewarmingPoolSize", "maxPoolSize"]:
        lower(body, name, 1, 100_000)
    for window in body["warmUp"] if isinstance(body.get("warmUp"), list) else []:
        lower(window, "poolSize", 1, 100_000)


call("PUT", f"execution-environments/{STANDING}", {"image": "host", "memoryLimit": 64}).raise_for_status()


@schemathesis.hook
def before_call(context, case, kwargs):
    steer = chance.random() < 0.8
    path, body = case.path_parameters or {}, case.body if isinstance(case.body, dict) else {}
    if "/runners/{id}" in case.path and steer and isinstance(path.get("id"), str):
        path["id"] = leased_runner()
    if "/execution-environments/{id}" in case.path and case.method != "GET":
        if str(path.get("id")) == str(STANDING):
            path["id"] = STANDING + 1
        tame_environment(body)
        if steer and isinstance(body.get("image"), str) and 1 <= len(body["image"]) <= 1024:
            body["image"] = "host"
    if steer and type(body.get("executionEnvironmentId")) is int and 0 <= body["executionEnvironmentId"] < 2**32:
        body["executionEnvironmentId"] = STANDING


@schemathesis.hook
def after_call(context, case, response):
    match case.method, case.path.removeprefix("/api/v1"), response.status_code:
        case "POST", "/runners", 200:
            remember("runners", response.json()["runnerId"])
        case "PUT", "/execution-environments/{id}", 201:
            remember("execution-environments", case.path_parameters["id"])


@schemathesis.check
def server_error_is_explained(context, response, case):
    if response.status_code < 500:
        return
    error = response.json()
    match case.operation.definition.raw["operationId"], error.get("errorCode"):
        case "update_files", "UNKNOWN" if "Cannot open: " in error["message"]:
            return
        # A generated environment may allow no further runner.
        case "claim_runner", "NOMAD_OVERLOAD" if case.body["executionEnvironmentId"] != STANDING:
            return
        # No registry is in reach, and the server has memory for few runners.
        case "put_environment", "NOMAD_UNREACHABLE" if case.body["image"] != "host":
            return
        case "put_environment", "NOMAD_OVERLOAD" if "TIDEPOOL_LOCAL_MEMORY" in error["message"]:
            return
    raise Failure(operation=case.operation.label, title="Unexplained server error", message=str(error))
