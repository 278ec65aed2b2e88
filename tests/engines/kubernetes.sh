#!/bin/bash
# A Kubernetes cluster of one node, which holds the images tidepool-test:1 and tidepool-busybox:1.
# Usage: see common.sh. Each tenant is a namespace with the Helm chart's RBAC and network policies.
# Needs root; Debian's containerd, runc, containernetworking-plugins, iptables, iproute2, busybox-static,
# docker-registry, debootstrap, openssl, curl, jq and python3; and etcd, helm, kubectl, kubelet and the
# kube-* servers on the PATH (conda-forge: etcd, kubernetes-server, -node, -client and -helm).
# Further verbs, for staging faults:
#   cut DIR, reconnect DIR  make the API server unreachable for Tidepool, and reachable again
#   restart_api DIR         kill the API server, and wait until it is back
#   signal DIR NAME SIGNAL  signal the kubelet or the apiserver
#   publish DIR NAME TEXT   push a BusyBox image whose /version holds TEXT to 127.0.0.1:5000/NAME
#   import_server DIR FILE  make the image tidepool:test from a binary
# shellcheck source=tests/engines/common.sh
. "$(dirname "$0")/common.sh"
export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/cache CONTAINERD_ADDRESS=$dir/containerd.sock
export HELM_CACHE_HOME=$dir/cache
cgroups=("$netns")
verbs=(cut_api reconnect_api restart_api signal publish import_server)
pods=10.88.0.0/22
chart=$here/../../deploy/helm/tidepool

# pack NAME ROOT: prints a docker-archive of one layer.
pack() {
  local scratch
  scratch=$(mktemp -d -p "$dir")
  tar -C "$2" -cf "$scratch/layer.tar" .
  jq -n --arg arch "$(dpkg --print-architecture)" --arg layer "sha256:$(sha256sum <"$scratch/layer.tar" | cut -c-64)" '{
    architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Cmd: ["sleep", "2147483647"], Env: ["PATH=/usr/local/bin:/bin"]}}' >"$scratch/config.json"
  jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$scratch/manifest.json"
  tar -C "$scratch" -c manifest.json config.json layer.tar
  rm -r "$scratch"
}

prepare() {
  "$here/image.sh" "$base/image.tar" >/dev/null
  mkdir -p "$dir"/busybox/{bin,etc} "$dir/tenants"
  install -d -m 1777 "$dir/busybox/tmp"
  cp "$(command -v busybox)" "$dir/busybox/bin/"
  chroot "$dir/busybox" /bin/busybox --install -s /bin
  helm template tidepool "$chart" --namespace the-tenant --set runners.namespace=the-tenant \
    -s templates/namespace.yaml -s templates/rbac.yaml -s templates/policies.yaml >"$dir/tenant.yaml"
}

api() { # api METHOD PATH [JSON]
  curl -sS --fail-with-body --noproxy '*' --cacert "$dir/ca.crt" -H "Authorization: Bearer $(<"$dir/token")" \
    -H 'Content-Type: application/json' -X "$1" ${3:+--data "$3"} "https://127.0.0.1:6443/$2"
}

certificate() { # certificate NAME SUBJECT [OPTION...]
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
    -keyout "$1.key" -out "$1.crt" -subj "$2" "${@:3}" 2>/dev/null
}

credentials() { # credentials ADDRESS NAMESPACE TOKEN
  cat <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: $2}}]
clusters: [{name: test, cluster: {server: "https://$1:6443", certificate-authority: $dir/ca.crt}}]
users: [{name: test, user: {token: "$3"}}]
YAML
}

isolate_from_host() {
  hostname node1
  mkdir lib log cni
  mount --bind lib /var/lib
  mount --bind log /var/log
  # The kubelet would rewrite these machine-wide settings: show it files that already hold its values.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
    echo "${setting#*=}" >"sysctl.$(basename "${setting%=*}")"
    mount --bind "sysctl.$(basename "${setting%=*}")" "/proc/sys/${setting%=*}"
  done
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mkdir -p "/sys/fs/cgroup/$netns"
  else
    for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy/$netns"; done
    for file in cpuset.cpus cpuset.mems; do cat /sys/fs/cgroup/cpuset/$file >"/sys/fs/cgroup/cpuset/$netns/$file"; done
  fi
}

write_configuration() {
  local signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
  certificate ca /CN=ca
  certificate api /CN=api "${signed[@]}" -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2,IP:10.96.0.1
  certificate client /O=system:masters/CN=apiserver "${signed[@]}"
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  openssl rand -hex 16 >token
  echo "$(<token),admin,admin,system:masters" >tokens.csv
  credentials 127.0.0.1 default "$(<token)" >kubeconfig
  cat >cni/10.conflist <<JSON
{"cniVersion": "1.0.0", "name": "test", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
root = "$dir/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/tidepool-busybox:1"
# Without this, no pod starts where root lacks CAP_SYS_RESOURCE.
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni" }
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $dir/ca.crt}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$netns
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
maxPods: 250
podPidsLimit: 256
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
  cat >registry.yaml <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: $dir/registry}}
http: {addr: "127.0.0.1:5000"}
YAML
}

# Keeps its process id in NAME.pid, and starts it again when it is killed.
supervise() { # supervise NAME CMD...
  while :; do
    "${@:2}" &
    echo $! >"$1.pid"
    wait $! || sleep 0.5
  done
}

node_ready() {
  api GET api/v1/nodes/node1 |
    jq -e '.spec.taints == null and any(.status.conditions[]; .type == "Ready" and .status == "True")'
}

boot() {
  isolate_from_host
  write_configuration
  iptables -N Egress
  iptables -N Ingress
  iptables -A INPUT -m conntrack --ctstate NEW -j Egress
  for chain in Egress Ingress; do iptables -A FORWARD -m conntrack --ctstate NEW -j $chain; done

  start etcd etcd --data-dir etcd --unsafe-no-fsync
  start containerd containerd -c containerd.toml
  start registry docker-registry serve registry.yaml
  # With an etcd before 3.4.31, the watch cache fails lists with "Too large resource version".
  start apiserver supervise apiserver kube-apiserver --watch-cache=false --etcd-servers http://127.0.0.1:2379 \
    --advertise-address $node_ip --service-cluster-ip-range 10.96.0.0/22 \
    --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv \
    --allow-privileged --authorization-mode RBAC --service-account-issuer https://test.invalid \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate client.crt --kubelet-client-key client.key
  await ctr version
  pack tidepool-busybox:1 busybox | ctr -n k8s.io images import -
  ctr -n k8s.io images import "$base/image.tar"
  await api GET readyz
  local client=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 500)
  start controllers kube-controller-manager "${client[@]}" \
    --service-account-private-key-file accounts.key --root-ca-file ca.crt --flex-volume-plugin-dir flex
  start scheduler kube-scheduler "${client[@]}"
  start kubelet supervise kubelet \
    kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $node_ip --volume-plugin-dir flex
  start policies python3 "$here/kubernetes-policies.py" $pods
  await node_ready
  # The zeros keep it from changing the machine's connection tracking.
  start proxy kube-proxy --kubeconfig kubeconfig --cluster-cidr $pods --oom-score-adj 0 --iptables-min-sync-period 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  await api GET api/v1/namespaces/default/serviceaccounts/default
}

tenant() {
  local token
  sed "s/the-tenant/$1/g" "$dir/tenant.yaml" | kubectl create --validate=false -f - >/dev/null
  token=$(api POST "api/v1/namespaces/$1/serviceaccounts/tidepool/token" '{"spec": {"expirationSeconds": 86400}}' |
    jq -r .status.token)
  # An address of its own, so that `cut` spares the cluster's parts.
  credentials 127.0.0.2 "$1" "$token" >"$dir/tenants/$1"
  await api GET "api/v1/namespaces/$1/serviceaccounts/default"
  # The probe takes four pods at each start, so only its own tests switch it on.
  cat <<VARIABLES
KUBECONFIG=$dir/tenants/$1
TIDEPOOL_PULL=missing
TIDEPOOL_POOL_CLAIM_TIMEOUT=110s
TIDEPOOL_KUBERNETES_STARTING_GRACE=110s
TIDEPOOL_KUBERNETES_REQUIRE_ISOLATION=false
TIDEPOOL_KUBERNETES_REQUIRE_PIDS_LIMIT=false
TIDEPOOL_KUBERNETES_PROBE_IMAGE=tidepool-busybox:1
TIDEPOOL_KUBERNETES_PULL_GRACE=1s
TIDEPOOL_KUBERNETES_LOCK_DURATION=6s
VARIABLES
}

untenant() {
  local path
  for path in "api/v1/namespaces/$1"{/pods,} apis/rbac.authorization.k8s.io/v1/clusterrole{,binding}s/"$1-tidepool-nodes"; do
    api DELETE "$path" >/dev/null
  done
  rm "$dir/tenants/$1"
}

sandboxes() {
  api GET "api/v1/namespaces/$1/pods?labelSelector=tidepool/runner" |
    jq -r '.items[].metadata | select(.deletionTimestamp == null) | .labels["tidepool/runner"]'
}

kill_sandbox() {
  local container
  container=$(api GET "api/v1/namespaces/$1/pods/runner-$2" | jq -r '.status.containerStatuses[0].containerID')
  ctr -n k8s.io tasks kill --signal SIGKILL "${container#*://}"
}

cut_api() { iptables -I INPUT -d 127.0.0.2 -p tcp --dport 6443 -j REJECT --reject-with tcp-reset; }
reconnect_api() { iptables -D INPUT -d 127.0.0.2 -p tcp --dport 6443 -j REJECT --reject-with tcp-reset; }

signal() { nsenter --target "$(<"$dir/init.pid")" --pid bash -c "kill -$2 $(<"$dir/$1.pid")"; }

restart_api() {
  signal apiserver KILL
  await api GET readyz
}

publish() {
  local root image=127.0.0.1:5000/$1
  root=$(mktemp -d -p "$dir")
  cp -a "$dir/busybox/." "$root"
  echo "$2" >"$root/version"
  # Not the kubelet's namespace, so that the node has to pull it.
  pack "$image" "$root" | ctr -n publishing images import --no-unpack - >/dev/null
  ctr -n publishing images push --plain-http "$image" >/dev/null
}

import_server() {
  local root
  root=$(mktemp -d -p "$dir")
  cp -a "$dir/busybox/." "$root"
  install -D "$1" "$root/usr/local/bin/tidepool"
  ldd "$1" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$root"
  pack tidepool:test "$root" | ctr -n k8s.io images import - >/dev/null
  rm -r "$root"
}

case $1 in cut | reconnect) set -- "$1_api" "${@:2}" ;; esac
main "$@"
