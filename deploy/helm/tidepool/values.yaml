# The server's image, built from deploy/Dockerfile.
image:
  repository: tidepool
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret whose key `token` is the admin token. Without one, the server writes a token to /data/token.
tokenSecret: ""

# A Secret whose keys are the variables of the database and the blob store: TIDEPOOL_DATABASE_URL, TIDEPOOL_BLOB_URL,
# TIDEPOOL_S3_ACCESS_KEY_ID and so on. The server and the workers get them all.
storesSecret: ""

# Any setting of the server, by its variable: for example TIDEPOOL_POOL_MAX_RUNNERS: 2500.
settings: {}

service:
  type: ClusterIP
  port: 7200

# Without storesSecret, the data directory holds the tokens and the queue and results of graded runs.
persistence:
  size: 24Gi
  storageClass: null # the cluster's default; "" for none

server:
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # For files that settings name, such as certificates.
  volumes: []
  volumeMounts: []

# Workers grade runs in sandboxes of their own, for the environments that say `workers: true`. They need storesSecret.
# Their pods are privileged, which is root on the node: the release's namespace must admit that, and they should have
# nodes of their own.
workers:
  replicas: 0
  # Runs at once in each. It asks for as many cores.
  places: 4
  # For all sandboxes of one worker. It asks for 512 MiB more.
  runnersMemoryMiB: 4096
  # How long its runs may go on when a pod is stopped. Then they go to other workers.
  graceSeconds: 30
  # Any other setting of a worker, by its variable.
  settings: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # For files that settings name, and for the sources of environments' mounts.
  volumes: []
  volumeMounts: []

runners:
  # The server may make and enter any pod here, so keep everything else out of it. RELEASE-runners if empty.
  namespace: ""
  createNamespace: true
  # node-port or pod-address. Only node-port needs rights on services.
  expose: node-port
  # A Pod manifest that replaces the built-in template.
  template: {}
  # The limits of a ResourceQuota, for example {pods: 2500}.
  quota: {}

rbac:
  # The one right outside the runners' namespace. Without it there are no node labels or capacity metrics.
  listNodes: true

network:
  # Runners with network access reach every address but these. Add the cluster's own if they are public.
  denyIPv4:
    - 0.0.0.0/8
    - 10.0.0.0/8
    - 100.64.0.0/10
    - 127.0.0.0/8
    - 169.254.0.0/16
    - 172.16.0.0/12
    - 192.0.0.0/24
    - 192.168.0.0/16
    - 198.18.0.0/15
    - 224.0.0.0/3
    - 168.63.129.16/32 # public, but on Azure it serves the node's own configuration
  # Within 2000::/3; all other IPv6 addresses are denied anyway. These two embed IPv4 addresses.
  denyIPv6:
    - 2001::/32
    - 2002::/16
  # Ranges that they reach all the same.
  allow: []
  # Their name servers, as NetworkPolicy peers.
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}
  # Who may connect to runners with exposed ports, as NetworkPolicy peers. Anyone if empty.
  exposedTo: []
