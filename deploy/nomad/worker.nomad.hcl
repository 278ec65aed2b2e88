# One worker on each client of a node pool; worker-client.hcl sets those up. Run it outside the runners' namespace.
# Each item of the variable is a setting. The database and the blob store are the server's:
#   nomad var put nomad/jobs/tidepool-workers TIDEPOOL_DATABASE_URL=… TIDEPOOL_BLOB_URL=… TIDEPOOL_S3_ACCESS_KEY_ID=… …
#   nomad job run worker.nomad.hcl
variable "binary" {
  description = "Where each client has tidepool, of the server's release."
  type        = string
  default     = "/usr/local/bin/tidepool"
}

variable "node_pool" {
  type    = string
  default = "tidepool-workers"
}

variable "data_dir" {
  description = "Where each client keeps images. It outlasts an allocation, so that a new one need not pull them again."
  type        = string
  default     = "/var/lib/tidepool"
}

job "tidepool-workers" {
  type      = "system"
  node_pool = var.node_pool

  group "worker" {
    network {
      port "status" {}
    }

    # For Prometheus. A worker that is not ready needs no restart: it goes on by itself.
    service {
      name     = "tidepool-worker"
      provider = "nomad"
      port     = "status"

      check {
        type     = "http"
        path     = "/api/v1/health"
        interval = "5s"
        timeout  = "2s"
      }
    }

    # A worker does not start while the database is away, so it is tried for ever.
    restart {
      attempts = 30
      interval = "5m"
      delay    = "5s"
      mode     = "delay"
    }

    task "worker" {
      # As root. Its sandboxes have cgroups of their own, beside Nomad's, and may use all of the machine.
      driver = "raw_exec"

      # More than TIDEPOOL_SHUTDOWN_GRACE, the 10 s for the last reports, and the removal of sandboxes.
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        command = var.binary
        args    = ["worker", "--name", "${node.unique.name}", "--listen", "${NOMAD_ADDR_status}", "--data-dir", var.data_dir]
      }

      env {
        TIDEPOOL_DATABASE_CONNECTIONS = "2"
      }

      template {
        destination = "secrets/settings.env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/tidepool-workers" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toUnescapedJSON }}
          {{ end }}{{ end }}
        EOT
      }

      # For the worker's own process, which holds the outputs of the runs that it has.
      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
