#!/bin/bash
# A Nomad cluster made from deploy/nomad: a server and two clients as separate agents, with ACLs, mutual
# TLS, the runners' network and a registry. The client `spare` is alone in its node pool, so that a
# test can take it away; it has no CNI plugins and no host volume. Usage: see common.sh. Further verbs:
#   nomad.sh halt|resume DIR AGENT    kill `server`, `main` or `spare`; start it again
#   nomad.sh cut|reconnect DIR        make the server's API unreachable; undo that
#   nomad.sh inside DIR CMD...        run CMD among the engine's processes and mounts
# With TIDEPOOL_TEST_GVISOR=1, runners use the gVisor of runsc.sh, and `test` runs only the conformance suite.
# Without it, TIDEPOOL_TEST_CONFORMANCE may hold filters for that suite.
# Needs root, `nomad` 1.7 or later, and Debian's docker.io, docker-registry, containernetworking-plugins,
# iptables, nftables, iproute2, busybox-static, curl, jq and debootstrap.
# shellcheck source=tests/engines/common.sh
. "$(dirname "$0")/common.sh"
deploy=$here/../../deploy/nomad
registry=127.0.0.1:5000
export DOCKER_HOST=unix://$dir/docker.sock
export NOMAD_ADDR=https://127.0.0.1:4646 NOMAD_REGION=campus NOMAD_CACERT=$dir/nomad-agent-ca.pem
export NOMAD_CLIENT_CERT=$dir/campus-cli-nomad.pem NOMAD_CLIENT_KEY=$dir/campus-cli-nomad-key.pem
# The management token of a cluster that nothing else can reach. Servers under test get their own.
export NOMAD_TOKEN=00000000-0000-4000-8000-000000000001
cgroups=(tidepool-nomad nomad)
verbs+=(halt resume cut reconnect inside)

api() { # api METHOD PATH [CURL ARGUMENT]...
  curl --silent --show-error --fail-with-body --max-time 60 --noproxy '*' --cacert "$NOMAD_CACERT" \
    --cert "$NOMAD_CLIENT_CERT" --key "$NOMAD_CLIENT_KEY" --header "X-Nomad-Token: $NOMAD_TOKEN" \
    --request "$1" "$NOMAD_ADDR/v1/$2" "${@:3}"
}

prepare() {
  "$here/image.sh" "$base/image.tar" >/dev/null
  if [ -n "${TIDEPOOL_TEST_GVISOR:-}" ]; then PATH=$("$here/runsc.sh"):$PATH; fi
}

run_tests() {
  local filters status=0
  export RUST_TEST_THREADS=${RUST_TEST_THREADS:-4}
  if [ -n "${TIDEPOOL_TEST_GVISOR:-}" ]; then
    exec cargo test --locked --test conformance
  fi
  read -ra filters <<<"${TIDEPOOL_TEST_CONFORMANCE:-}"
  cargo test --locked --test conformance -- "${filters[@]}" || status=$?
  cargo test --locked --test nomad || status=$?
  cargo test --locked --test languages -- --skip host:: --skip catalogue:: --skip correct_work:: \
    --skip examples:: --skip manual:: --skip reports:: --skip shortcuts:: || status=$?
  return $status
}

agent_config() { # agent_config NAME ROLE ADDRESS PORT
  cat <<HCL
name                 = "$1"
region               = "$NOMAD_REGION"
data_dir             = "$dir/$1"
bind_addr            = "$3"
disable_update_check = true
ports {
  http = $4
}
advertise {
  http = "$3"
  rpc  = "$3"
  serf = "$3"
}
tls {
  ca_file   = "$NOMAD_CACERT"
  cert_file = "$dir/campus-$2-nomad.pem"
  key_file  = "$dir/campus-$2-nomad-key.pem"
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
HCL
}

client_config() { # client_config NAME PORT POOL MEMORY EXTRA
  agent_config "$1" client "$node_ip" "$2"
  cat <<HCL
acl { policy_ttl = "1s" }
client {
  servers           = ["127.0.0.1:4647"]
  node_pool         = "$3"
  network_interface = "node"
  cpu_total_compute = 100000
  memory_total_mb   = $4
  cni_config_dir    = "$deploy"
  $5
  gc_disk_usage_threshold = 99
  # Without this list Nomad probes the cloud metadata address at start.
  options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
plugin "docker" {
  config {
    endpoint       = "$DOCKER_HOST"
    infra_image    = "$TIDEPOOL_TEST_IMAGE"
    allow_runtimes = ["runc", "runsc"]
    gc {
      image = false
      # The two clients share one Docker, and would remove each other's containers.
      dangling_containers { enabled = false }
    }
  }
}
HCL
}

supervise() { # supervise NAME ROLE
  # An agent's templates would follow these, and its raw_exec tasks would inherit them.
  unset "${!NOMAD_@}"
  while :; do
    while [ -e "$1.halted" ]; do sleep 0.1; done
    nomad agent -config "$deploy/agent.hcl" -config "$deploy/$2.hcl" -config "$1.hcl" &
    echo $! >"$1.pid"
    wait $! || sleep 0.1
  done
}

# The rest of the world, as one web server that has a public, a private and a link-local address.
outside() {
  ip link add node type veth peer name world
  ip netns add outside
  ip link set world netns outside
  ip addr add 198.51.100.1/24 dev node
  ip link set node up
  ip -n outside link set world up
  for address in 198.51.100.2/24 192.168.77.2/32 169.254.77.2/32; do ip -n outside addr add $address dev world; done
  ip -n outside route add default via 198.51.100.1
  for address in 192.168.77.2 169.254.77.2; do ip route add $address via 198.51.100.2; done
  mkdir www
  echo hello >www/index.html
  start outside nsenter --net=/run/netns/outside busybox httpd -f -p 8080 -h www
}

docker_ready() { [ "$(api GET nodes | jq '[.[] | select(.Status == "ready" and .Drivers.docker.Healthy)] | length')" = 2 ]; }

boot() {
  mkdir -p /var/lib/cni
  mount -t tmpfs tmpfs /var/lib/cni
  # With cgroup v1, all containers together would weigh as much as one thread of a test.
  if [ -e /sys/fs/cgroup/cpu/cpu.shares ]; then
    mkdir -p /sys/fs/cgroup/cpu/tidepool-nomad
    echo 8192 >/sys/fs/cgroup/cpu/tidepool-nomad/cpu.shares
  fi
  outside
  nft -f "$deploy/tidepool.nft"

  printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: "%s"}\n' "$dir/registry" $registry >registry.yml
  start registry docker-registry serve registry.yml
  # With its own network stack, this runsc takes every namespace of a recent kernel for the host's, and refuses it.
  echo '{"runtimes": {"runsc": {"path": "runsc", "runtimeArgs": ["--network=host"]}}}' >daemon.json
  sed 's/^ *pids_limit .*/&\nruntime = "runsc"/' "$here/../../templates/nomad-job.hcl" >gvisor.hcl
  # With the registry as its proxy, which it is not, Docker fails a pull from anywhere else at once.
  start docker env HTTPS_PROXY=http://$registry HTTP_PROXY=http://$registry NO_PROXY= no_proxy= \
    dockerd --config-file daemon.json --host "$DOCKER_HOST" --data-root "$dir/docker" \
    --cgroup-parent /tidepool-nomad --bridge none --iptables=false

  nomad tls ca create
  for role in server cli; do nomad tls cert create "-$role" -region "$NOMAD_REGION"; done
  # Poseidon knows no region, and reaches a node directly only under the default one's name.
  nomad tls cert create -client -region "$NOMAD_REGION" ${TIDEPOOL_TEST_POSEIDON:+-additional-dnsname client.global.nomad}
  {
    agent_config server server 127.0.0.1 4646
    echo 'server { bootstrap_expect = 1 }'
    # Far below what deploy/ sets: exec streams that take a detour run into it after 10.
    echo 'limits { rpc_max_conns_per_client = 30 }'
  } >server.hcl
  mkdir -m 777 course-data no-plugins
  echo iris >course-data/flowers.csv
  client_config main 4656 default 20000 "host_volume \"course-data\" { path = \"$dir/course-data\" }" >main.hcl
  # The client `main` also takes workers.
  sed -n '/^plugin/,$p' "$deploy/worker-client.hcl" >>main.hcl
  client_config spare 4666 spare 1000 "cni_path = \"$dir/no-plugins\"" >spare.hcl
  start server supervise server server
  await api POST acl/bootstrap --data "{\"BootstrapSecret\": \"$NOMAD_TOKEN\"}"

  await docker info
  start main supervise main client
  start spare supervise spare client
  docker load --input "$base/image.tar"
  await docker_ready
}

tenant() {
  api POST "namespace/$1" --data "{\"Name\": \"$1\"}" >/dev/null
  sed "s/^namespace \"tidepool\"/namespace \"$1\"/" "$deploy/policy.hcl" |
    jq --raw-input --slurp --arg name "$1" '{Name: $name, Rules: .}' | api POST "acl/policy/$1" --data @- >/dev/null
  api POST acl/token --data "{\"Name\": \"$1\", \"Type\": \"client\", \"Policies\": [\"$1\"]}" |
    jq --raw-output '"NOMAD_TOKEN=\(.SecretID)"'
  echo "NOMAD_NAMESPACE=$1"
  for name in NOMAD_ADDR NOMAD_REGION NOMAD_CACERT NOMAD_CLIENT_CERT NOMAD_CLIENT_KEY; do echo "$name=${!name}"; done
  echo TIDEPOOL_NOMAD_NETWORK_MODE=cni/tidepool
  echo TIDEPOOL_PULL=missing
  if [ -n "${TIDEPOOL_TEST_GVISOR:-}" ]; then echo "TIDEPOOL_NOMAD_JOB_FILE=$dir/gvisor.hcl"; fi
  # On a busy machine a container can take longer to start than a claim waits by default.
  echo TIDEPOOL_POOL_CLAIM_TIMEOUT=110s
}

job_ids() { api GET "jobs?namespace=$1" | jq --raw-output '.[].ID'; }

# The empty namespace stays, since Nomad would first have to collect its allocations.
untenant() {
  api DELETE "acl/policy/$1" >/dev/null
  for job in $(job_ids "$1"); do api DELETE "job/$job?namespace=$1&purge=true" >/dev/null; done
}

sandboxes() { job_ids "$1" | sed '/^template-/d'; }

kill_sandbox() {
  local allocation
  allocation=$(api GET "job/$2/allocations?namespace=$1" | jq --raw-output 'max_by(.CreateIndex).ID')
  docker kill "default-task-$allocation" >/dev/null
}

inside() { nsenter --target "$(<"$dir/init.pid")" --pid --mount -- "$@"; }

halt() {
  touch "$dir/$1.halted"
  inside kill -9 "$(<"$dir/$1.pid")"
}

resume() {
  rm -f "$dir/$1.halted"
  if [ "$1" = server ]; then await api GET jobs; fi
}

cut() { iptables --insert INPUT --protocol tcp --dport 4646 --jump REJECT --reject-with tcp-reset; }
reconnect() { iptables --delete INPUT --protocol tcp --dport 4646 --jump REJECT --reject-with tcp-reset; }

main "$@"
