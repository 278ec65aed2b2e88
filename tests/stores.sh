#!/bin/bash
# Runs PostgreSQL and an S3 server for the tests, on free ports of loopback.
#   stores.sh test                         up, the suites on both, down
#   stores.sh up DIR                       start both; their data and logs go to DIR
#   stores.sh in DIR CMD...                run CMD, whose test servers then all use them
#   stores.sh down DIR                     stop both
# tests/support calls these:
#   stores.sh stop|start DIR postgres|s3   end one as a crash would, or start it again on its port
#   stores.sh tenant DIR NAME              make a schema, and print VARIABLE=value lines for it and a prefix of the bucket
#   stores.sh sql DIR NAME SQL             run SQL in that schema
#   stores.sh objects DIR NAME NAMESPACE   print the sizes of that prefix's blobs
#
# Needs Debian's postgresql, openssl, curl, python3, and MinIO, which .ci/install takes from conda-forge.
# `up DIR ADDRESS` listens on another address, for a network namespace of the caller's.
set -euo pipefail
script=$(realpath "$0")
verb=${1:?usage: stores.sh test, or stores.sh up|in|down DIR}
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/tidepool/stores/bin
password='password-of-the-tests'
key_id='key-of-the-tests'
secret_key='secret-key-of-the-tests'

# PostgreSQL refuses to run as root.
as_owner() { if ((EUID)); then "$@"; else (cd / && setpriv --reuid postgres --regid postgres --clear-groups "$@"); fi; }

await() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "gave up on: $*" >&2 && tail -n 20 "$dir"/*.log >&2 && exit 1; }
    sleep 0.05
  done
}

# The ports lie below those that the kernel hands out, so that none is taken while its server is stopped.
free_ports() {
  python3 - "$address" <<'PYTHON'
import random, socket, sys
for port in random.SystemRandom().sample(range(10_000, 30_000, 2), 200):
    try:
        with socket.create_server((sys.argv[1], port)), socket.create_server((sys.argv[1], port + 1)):
            print(port, port + 1)
            break
    except OSError:
        pass
PYTHON
}

certify() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  openssl req -x509 "${key[@]}" -subj /CN=authority -keyout "$dir/ca.key" -out "$dir/ca.crt"
  openssl req -x509 "${key[@]}" -subj /CN=store -CA "$dir/ca.crt" -CAkey "$dir/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$address" \
    -keyout "$dir/postgres/server.key" -out "$dir/postgres/server.crt"
} 2>"$dir/openssl.log"

sql() { psql -XqAt -v ON_ERROR_STOP=1 -h "$dir/postgres" -p "$postgres_port" "$@"; }

s3() { # s3 PATH CURL_OPTION...
  curl -fsS --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user "$key_id:$secret_key" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "http://$address:$s3_port/$1"
}

start_postgres() {
  as_owner pg_ctl start --no-wait -s -D "$dir/postgres/data" -l "$dir/postgres/log" </dev/null
  await sql -U postgres -c ''
}

start_s3() {
  # --quiet and MINIO_UPDATE each keep it from looking for a new version. It has no console, and calls nobody.
  env -i MINIO_ROOT_USER=$key_id MINIO_ROOT_PASSWORD=$secret_key MINIO_UPDATE=off MINIO_BROWSER=off \
    MINIO_CALLHOME_ENABLE=off HOME="$dir/s3" "$(command -v minio)" server --quiet --address "$address:$s3_port" \
    "$dir/s3/data" </dev/null >>"$dir/s3.log" 2>&1 &
  echo $! >"$dir/s3/pid"
  await s3 tidepool --head
}

stop_postgres() {
  [ ! -e "$dir/postgres/data/postmaster.pid" ] || as_owner pg_ctl stop -s -m immediate -D "$dir/postgres/data"
}

has_ended() { ! grep -qs '^State:.[^Z]' /proc/"$1"/task/*/status; }

stop_s3() {
  local pid
  pid=$(cat "$dir/s3/pid" 2>/dev/null) || return 0
  rm "$dir/s3/pid"
  kill -KILL "$pid" 2>/dev/null || return 0
  await has_ended "$pid"
}

up() {
  command -v minio >/dev/null || { echo "minio is missing: run .ci/install" >&2 && exit 1; }
  address=${1:-127.0.0.1}
  read -r postgres_port s3_port < <(free_ports)
  mkdir -p "$dir/postgres" "$dir/s3/data/tidepool"
  chmod 755 "$dir"
  echo "$address $postgres_port $s3_port" >"$dir/addresses"
  ln -s postgres/log "$dir/postgres.log"
  certify
  ((EUID)) || chown -R postgres: "$dir/postgres"
  as_owner initdb -D "$dir/postgres/data" -U postgres -E UTF8 --no-locale --no-sync -A trust >"$dir/initdb.log"
  # SCRAM costs a debug build a good part of a second for each connection, so only the user `scram` has it.
  printf '%s\n' 'local all all trust' 'host all scram all scram-sha-256' 'host all all all password' \
    >"$dir/postgres/data/pg_hba.conf"
  cat >>"$dir/postgres/data/postgresql.conf" <<CONF
listen_addresses = '$address'
port = $postgres_port
unix_socket_directories = '$dir/postgres'
max_connections = 300
ssl = on
ssl_cert_file = '../server.crt'
ssl_key_file = '../server.key'
CONF
  start_s3 &
  start_postgres
  # Like an operator's, this user owns its database and has no further rights.
  sql -U postgres -c "CREATE USER tidepool PASSWORD '$password'" -c 'CREATE DATABASE tidepool OWNER tidepool' \
    -c "CREATE USER scram PASSWORD '$password' IN ROLE tidepool"
  wait $!
}

tenant() {
  sql -U tidepool -c "CREATE SCHEMA \"$1\""
  cat <<VARIABLES
TIDEPOOL_DATABASE_URL=postgres://tidepool:$password@$address:$postgres_port/tidepool?options=-c%20search_path%3D$1
TIDEPOOL_BLOB_URL=s3://tidepool/$1
TIDEPOOL_S3_ENDPOINT=http://$address:$s3_port
TIDEPOOL_S3_ACCESS_KEY_ID=$key_id
TIDEPOOL_S3_SECRET_ACCESS_KEY=$secret_key
VARIABLES
}

# The stores' own suite, and those tests of the others whose subject is what is stored. They have run on SQLite before.
run_tests() {
  local test=(cargo test --locked --no-fail-fast)
  # These wait for leases and timeouts more than they compute.
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} "${test[@]}" --test stores
  "${test[@]}" --test runs -- durability:: hidden:: queue:: readers::sixty requests:: sharing:: webhooks::
  "${test[@]}" --test problems -- large:: regrading:: sharing:: storage::
  "${test[@]}" --test server -- environments:: tokens:: workspaces::
  "${test[@]}" --test dialects -- judge0::a_token_lists judge0::a_waiting judge0::a_batch
}

if [ "$verb" = test ]; then
  dir=$(mktemp -d /tmp/tidepool-stores.XXXXXX)
  trap '"$script" down "$dir" && rm -rf "$dir"' EXIT
  up
  TIDEPOOL_TEST_STORES_DIR=$dir run_tests
  exit
fi

dir=$(realpath -m "${2:?usage: stores.sh $verb DIR}")
[ "$verb" = up ] || [ "$verb" = down ] || read -r address postgres_port s3_port <"$dir/addresses"
case $verb in
  up) up "${3:-}" ;;
  in) TIDEPOOL_TEST_STORES_DIR=$dir exec "${@:3}" ;;
  down) stop_s3 && stop_postgres ;;
  start | stop) "${verb}_${3:?postgres or s3}" ;;
  tenant) tenant "$3" ;;
  sql) sql -U tidepool -c "SET search_path = \"$3\"" -c "$4" ;;
  objects) s3 "tidepool?list-type=2&prefix=$3%2F$4%2F" | tr '<' '\n' | sed -n 's/^Size>//p' ;;
  *) echo "stores.sh: no such command: $verb" >&2 && exit 2 ;;
esac
