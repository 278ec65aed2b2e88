# For the Nomad clients that hold workers, instead of client.hcl. They need no Docker.
#
# A worker makes namespaces, mounts and cgroups, so it runs as root with no isolation from its machine. With this
# driver, whoever may submit a job to this node pool is root here: give it machines of its own. Nomad's community
# edition cannot keep a namespace out of a node pool, so deny the driver in every namespace but the workers', as
# namespace.hcl does.
client {
  enabled   = true
  node_pool = "tidepool-workers"

  # Without this list Nomad probes the cloud metadata address at start.
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
