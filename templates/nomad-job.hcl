# The job that every runner and every environment's template job is made from. To change it, copy
# it and name the copy in TIDEPOOL_NOMAD_JOB_FILE. docs/nomad.md lists the fields that Tidepool sets.
job "template-0" {
  type = "batch"

  group "default-group" {
    # A new sandbox would lack the learner's files, so a runner that ends stays ended.
    restart {
      attempts = 0
      mode     = "fail"
    }
    reschedule {
      attempts  = 0
      unlimited = false
    }

    # Runners reserve far less than they may use, so bin packing would crowd one node.
    spread {
      attribute = "${node.unique.name}"
      weight    = 100
    }

    ephemeral_disk {
      size = 10
    }

    task "default-task" {
      driver      = "docker"
      kill_signal = "SIGKILL"

      # The agent is root whatever the image says, and starts commands as the learner.
      user = "0"

      # Nomad mounts its task directories where these variables point. They are world-writable, lie
      # on the node's disk and hold the task API's socket, so they go where only root can enter.
      env {
        NOMAD_ALLOC_DIR   = "/.nomad/alloc"
        NOMAD_TASK_DIR    = "/.nomad/local"
        NOMAD_SECRETS_DIR = "/.nomad/secrets"
      }

      config {
        mount {
          type   = "tmpfs"
          target = "/.nomad"
          tmpfs_options {
            size = 4096
            mode = 448 # 0700
          }
        }

        pids_limit   = 256
        security_opt = ["no-new-privileges"]
        cap_drop     = ["all"]
        cap_add      = ["chown", "dac_override", "fowner", "kill", "setgid", "setuid"]

        # No `fsize`: it also bounds sparse files and shared memory, and so kills .NET at its start.
        ulimit {
          core = "0"
        }
      }

      # Output travels over the exec channel. Collecting logs costs two processes for each runner.
      logs {
        disabled      = true
        max_files     = 1
        max_file_size = 1
      }

      # What is reserved. The environment's memoryLimit becomes memory_max.
      resources {
        memory = 50
      }
    }
  }
}
