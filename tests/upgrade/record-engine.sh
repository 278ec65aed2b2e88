#!/bin/bash
# Records what a release stores in an engine: one environment, and one leased runner of it.
#   tests/engines/ENGINE.sh in DIR tests/upgrade/record-engine.sh RELEASED_BINARY tests/upgrade/NAME
# The backends' unit tests read the result. The fixtures of a release are never regenerated.
set -euo pipefail
binary=$(realpath "$1")
engine=$TIDEPOOL_TEST_BACKEND
output=$(realpath "$2")/$engine
script=$(dirname "$(realpath "$0")")/../engines/$engine.sh
mkdir "$output"
cd "$(mktemp -d)"

mapfile -t variables < <("$script" tenant "$TIDEPOOL_TEST_ENGINE_DIR" released)
env -i "${variables[@]}" TIDEPOOL_BACKEND="$engine" TIDEPOOL_DATA_DIR="$PWD" TIDEPOOL_LISTEN=127.0.0.1:7290 \
  TIDEPOOL_TOKEN=token-of-the-recording "$binary" serve &
server=$!
trap 'kill $server; wait; "$script" untenant "$TIDEPOOL_TEST_ENGINE_DIR" released; rm -r "$PWD"' EXIT

api() { # api METHOD PATH [CURL ARGUMENT]...
  curl --silent --show-error --fail --noproxy '*' --header 'Poseidon-Token: token-of-the-recording' \
    --request "$1" "http://127.0.0.1:7290/api/v1$2" "${@:3}"
}
api GET /ready --retry 30 --retry-delay 1 --retry-connrefused
api PUT /execution-environments/7 --data '{"image": "tidepool-test:1", "prewarmingPoolSize": 1, "cpuLimit": 30,
  "memoryLimit": 128, "networkAccess": true, "exposedPorts": [8000], "name": "Optics", "maxPoolSize": 3,
  "maxRunners": 9, "claimTimeout": 100, "maxLeaseTime": 7200}'
runner=$(api POST /runners --data '{"executionEnvironmentId": 7, "inactivityTimeout": 180}' | jq --raw-output .runnerId)
api PUT "/runners/$runner/idle-behavior" --data '{"idleBehavior": "hold"}'
api GET /execution-environments/7 | jq . >"$output/answer.json"

if [ "$engine" = nomad ]; then
  read_job() { nomad operator api "/v1/job/$1?namespace=released" </dev/null | jq .; }
  read_job template-7 >"$output/environment.json"
  read_job "$runner" >"$output/runner.json"
  read_job "$runner/allocations" >"$output/allocations.json"
else
  kubectl --namespace released get configmap tidepool-environment-7 --output json >"$output/environment.json"
  kubectl --namespace released get pod "runner-$runner" --output json >"$output/runner.json"
fi
