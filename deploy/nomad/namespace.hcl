# The runners' namespace, in a cluster that has workers:
#   nomad namespace apply namespace.hcl
name = "tidepool"

# Tidepool's token may submit jobs here, and with this driver those would be root on the workers' machines.
capabilities {
  disabled_task_drivers = ["raw_exec"]
}
